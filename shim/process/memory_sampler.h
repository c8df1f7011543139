// The process's memory as the kernel and malloc see it, measured now and then by whichever thread is allocating.
#pragma once

#include <array>
#include <cstdint>

#include "shim/base/clock.h"
#include "shim/trace/events.h"

namespace memtrace::shim {

enum class Sampling : std::uint8_t {
  kWhatIsDue,
  kEverything,
  kWithoutMalloc,  // all that a signal handler can measure
};

// Spaces out a measurement so that it takes a fixed share of the time. At that rate a short program would get hardly
// any, so it starts with a credit of measuring time. The pauses double as the credit is used up, so that the last part
// of a program has measurements wherever it ends.
class TimeBudget {
 public:
  // In the long run it takes 1/share of the time, and with its whole credit 1/burst_share.
  constexpr TimeBudget(std::uint64_t share, std::uint64_t burst_share, std::uint64_t credit)
      : share_(share), burst_share_(burst_share), credit_(credit) {}

  std::uint64_t due() const { return due_; }
  void Spend(std::uint64_t start, std::uint64_t cost);
  void RenewCredit() { due_ = paid_until_ = 0; }
  // Restores the credit, but still waits out the pause after the last measurement.
  void ForgiveDebt() { paid_until_ = 0; }

 private:
  std::uint64_t share_;
  std::uint64_t burst_share_;
  std::uint64_t credit_;
  std::uint64_t paid_until_ = 0;
  std::uint64_t due_ = 0;
};

// One thread at a time may measure, holding none of memtrace's locks: mallinfo takes malloc's.
class MemorySampler {
 public:
  // Looks for mallinfo, which means nothing if another allocator has replaced glibc's.
  void FindMalloc();
  // Only a worker's private pages are counted, which is slow. A child that stands for a program of its own is none.
  void AfterFork(bool is_worker);
  void RenewCredit();

  std::uint64_t due() const;
  MemorySample Measure(Sampling sampling);

 private:
  void MeasureMalloc(MemorySample& sample) const;
  void FollowGrowth(std::int64_t private_bytes);

  TimeBudget status_{1000, 50, 5 * kMillisecond};
  TimeBudget malloc_{1000, 20, 10 * kMillisecond};
  TimeBudget private_{200, 4, 150 * kMillisecond};
  std::uint64_t last_time_ = 0;
  std::int64_t most_private_ = 0;
  int rises_ = 0;
  bool is_worker_ = false;
  std::int64_t limit_ = -1;
  void* mallinfo2_ = nullptr;
  void* mallinfo_ = nullptr;
  std::array<char, 8192> buffer_{};  // too large for a signal's stack
};

// Whether the program's malloc is glibc's own.
bool UsesGlibcMalloc();

}  // namespace memtrace::shim
