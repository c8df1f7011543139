// Tells steady growth from warm-up, one-off jumps and noise.
#pragma once

#include <cstdint>
#include <vector>

namespace memtrace {

struct Reading {
  double step = 0;
  double bytes = 0;
};

struct Trend {
  bool known = false;  // there were enough readings, spread widely enough
  bool steady = false;
  double bytes_per_step = 0;
  double growth = 0;  // over all the steps that the readings cover
};

// Of readings that hardly scatter, three are enough, and they may come from the warm-up if there are no others.
enum class Scatter : std::uint8_t { kUsual, kSlight };

// Leaves out the first readings as warm-up, and cuts the rest into stretches. Growth is steady if the median rises from
// each stretch to the next, the last too, and by far more than the readings scatter. `readings` ascend in step.
// Readings that stop well before the step `end` show nothing, as growth may have stopped too.
Trend FitTrend(const std::vector<Reading>& readings, double end, Scatter scatter = Scatter::kUsual);

}  // namespace memtrace
