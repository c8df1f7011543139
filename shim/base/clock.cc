#include "shim/base/clock.h"

#include <array>

#include "shim/base/system.h"

namespace memtrace::shim {

std::uint64_t ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (static_cast<std::uint64_t>(time.tv_sec) * kSecond) + static_cast<std::uint64_t>(time.tv_nsec);
}

std::uint64_t Clock::NowSlow() {
  constexpr std::uint64_t kLongestReading = 2'000;  // ticks; a longer one was interrupted
  constexpr std::uint64_t kRateSpan = 10 * kMillisecond;
  if (anchor_time_ == 0) {
    const KeepErrno keep;
    std::array<char, 16> name{};
    counter_is_sound_ = ReadStart("/sys/devices/system/clocksource/clocksource0/current_clocksource", name) == "tsc\n";
    anchor_time_ = 1;
  }
  const std::uint64_t before = __builtin_ia32_rdtsc();
  const std::uint64_t time = ReadClock();
  const std::uint64_t ticks = __builtin_ia32_rdtsc();
  if (!counter_is_sound_ || ticks - before > kLongestReading) return time;

  base_ticks_ = ticks;
  base_time_ = time;
  const std::uint64_t span = time - anchor_time_;
  if (span < kRateSpan) return time;
  // After a long pause the machine may have slept, which moves the two clocks differently.
  if (anchor_ticks_ != 0 && span < kSecond && ticks > anchor_ticks_) {
    const std::uint64_t scale = (span << kScaleBits) / (ticks - anchor_ticks_);
    const bool steady = scale != 0 && scale > scale_ - (scale_ / 100) && scale < scale_ + (scale_ / 100);
    trusted_ticks_ = steady ? (kMillisecond << kScaleBits) / scale : 0;
    scale_ = scale;
  }
  anchor_ticks_ = ticks;
  anchor_time_ = time;
  return time;
}

}  // namespace memtrace::shim
