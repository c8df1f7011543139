// Clocks, in nanoseconds.
#pragma once

#include <cstdint>
#include <ctime>

namespace memtrace {

inline std::int64_t ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * std::int64_t{1'000'000'000} + now.tv_nsec;
}

// The clock of the traces that this machine writes.
inline std::int64_t MonotonicNow() { return ReadClock(CLOCK_MONOTONIC); }
inline std::int64_t UnixNow() { return ReadClock(CLOCK_REALTIME); }
// What all of this process's threads have used.
inline std::int64_t ProcessorTime() { return ReadClock(CLOCK_PROCESS_CPUTIME_ID); }
inline std::int64_t ThreadProcessorTime() { return ReadClock(CLOCK_THREAD_CPUTIME_ID); }

// Ends early if a signal is handled.
inline void Sleep(std::int64_t nanoseconds) {
  const timespec length{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  nanosleep(&length, nullptr);
}

}  // namespace memtrace
