#pragma once

#include <cstdint>

#include "shim/base/clock.h"

namespace memtrace::shim {

// The time by which a look must stop. It is cheap enough to ask for every object.
class Deadline {
 public:
  explicit Deadline(std::uint64_t nanoseconds) : end_(ReadClock() + nanoseconds) {}

  // Reads the clock only now and then. Once true, it stays true.
  bool Passed() {
    if (++calls_ % kCallsPerReading == 0 && ReadClock() >= end_) passed_ = true;
    return passed_;
  }

  // Whether Passed has stopped anything.
  bool was_passed() const { return passed_; }

 private:
  static constexpr std::uint32_t kCallsPerReading = 256;

  std::uint64_t end_;
  std::uint32_t calls_ = 0;
  bool passed_ = false;
};

}  // namespace memtrace::shim
