// Turns times into steps.
#pragma once

#include <cstdint>
#include <vector>

namespace memtrace {

// The steps of one loop on the host's monotonic clock. Where the start of every step is known the answers are exact;
// between sparser knots they are interpolated.
class StepClock {
 public:
  struct Knot {
    std::int64_t time = 0;
    double step = 0;  // how many steps were finished by then
  };

  StepClock() = default;
  // `knots` ascend in both fields. The first is the loop's start and the last its end.
  explicit StepClock(std::vector<Knot> knots);

  [[nodiscard]] std::int64_t steps() const {
    return knots_.empty() ? 0 : static_cast<std::int64_t>(knots_.back().step);
  }
  [[nodiscard]] std::int64_t start() const { return knots_.empty() ? 0 : knots_.front().time; }
  [[nodiscard]] std::int64_t end() const { return knots_.empty() ? 0 : knots_.back().time; }
  [[nodiscard]] bool Contains(std::int64_t time) const { return !knots_.empty() && time >= start() && time < end(); }

  // Steps finished at `time`, with a fraction, from 0 to steps().
  [[nodiscard]] double Position(std::int64_t time) const;
  // The step that runs at `time`, from 0. It is -1 before the loop and steps() after it.
  [[nodiscard]] std::int64_t StepAt(std::int64_t time) const;
  [[nodiscard]] std::int64_t StartOf(std::int64_t step) const;

 private:
  std::vector<Knot> knots_;
};

}  // namespace memtrace
