#include "reporting/model/step_clock.h"

#include <algorithm>
#include <utility>

namespace memtrace {

StepClock::StepClock(std::vector<Knot> knots) : knots_(std::move(knots)) {}

double StepClock::Position(std::int64_t time) const {
  if (knots_.empty() || time < start()) return 0;
  if (time >= end()) return knots_.back().step;
  const auto after = std::ranges::upper_bound(knots_, time, {}, &Knot::time);
  const Knot& before = *(after - 1);
  const double share = static_cast<double>(time - before.time) / static_cast<double>(after->time - before.time);
  return before.step + share * (after->step - before.step);
}

std::int64_t StepClock::StepAt(std::int64_t time) const {
  if (knots_.empty() || time < start()) return -1;
  if (time >= end()) return steps();
  return std::min(static_cast<std::int64_t>(Position(time)), steps() - 1);
}

std::int64_t StepClock::StartOf(std::int64_t step) const {
  const auto position = static_cast<double>(step);
  const auto after = std::ranges::upper_bound(knots_, position, {}, &Knot::step);
  if (after == knots_.begin()) return start();
  if (after == knots_.end()) return end();
  const Knot& before = *(after - 1);
  const double share = (position - before.step) / (after->step - before.step);
  return before.time + static_cast<std::int64_t>(share * static_cast<double>(after->time - before.time));
}

}  // namespace memtrace
