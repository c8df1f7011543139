// Holds some work to a share of one core.
#pragma once

#include <algorithm>
#include <utility>

#include "reporting/model/time.h"
#include "reporting/util/clock.h"

namespace memtrace {

// Credit builds up with the time that passes, and the work spends it. What it overspends, it makes up for by waiting.
class TimeShare {
 public:
  TimeShare(double share, Nanos most_credit) : share_(share), most_credit_(most_credit), credit_(most_credit) {}

  // Gives the processor time that the work may take now, which can be negative.
  Nanos Begin() {
    const Nanos now = MonotonicNow();
    const auto earned = static_cast<Nanos>(static_cast<double>(now - std::exchange(credited_at_, now)) * share_);
    credit_ = std::min(credit_ + earned, most_credit_);
    began_ = ProcessorTime();
    return credit_;
  }
  [[nodiscard]] Nanos left() const { return credit_ - (ProcessorTime() - began_); }
  void End() { credit_ = left(); }

 private:
  double share_;
  Nanos most_credit_;
  Nanos credit_;
  Nanos credited_at_ = MonotonicNow();
  Nanos began_ = 0;
};

}  // namespace memtrace
