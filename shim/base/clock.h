// Time in nanoseconds, cheap enough to read at every event.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>

namespace memtrace::shim {

inline constexpr std::uint64_t kMicrosecond = 1'000;
inline constexpr std::uint64_t kMillisecond = 1'000'000;
inline constexpr std::uint64_t kSecond = 1'000'000'000;

std::uint64_t ReadClock(clockid_t clock = CLOCK_MONOTONIC);

// CLOCK_MONOTONIC in nanoseconds, and never the same twice. Where the kernel itself trusts the CPU's counter, it reads
// that counter and asks the kernel only about once a millisecond. Not thread-safe.
class Clock {
 public:
  std::uint64_t Now() {
    const std::uint64_t ticks = __builtin_ia32_rdtsc() - base_ticks_;
    last_ = std::max(last_ + 1, ticks < trusted_ticks_ ? base_time_ + ((ticks * scale_) >> kScaleBits) : NowSlow());
    return last_;
  }

  // The result of the latest Now.
  std::uint64_t last() const { return last_; }

 private:
  static constexpr int kScaleBits = 32;

  std::uint64_t NowSlow();

  std::uint64_t last_ = 0;
  std::uint64_t base_ticks_ = 0;
  std::uint64_t base_time_ = 0;
  std::uint64_t trusted_ticks_ = 0;
  std::uint64_t scale_ = 0;
  // The earlier reading that the counter's rate is measured from.
  std::uint64_t anchor_ticks_ = 0;
  std::uint64_t anchor_time_ = 0;
  bool counter_is_sound_ = false;
};

}  // namespace memtrace::shim
