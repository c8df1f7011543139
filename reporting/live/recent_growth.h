// How fast a level is rising now, as opposed to over the whole run.
#pragma once

#include <cstdint>

#include "reporting/live/recent_levels.h"

namespace memtrace {

// In bytes per second, and 0 for a level that is not rising. It follows the level's floor, which a step's own tensors
// do not lift. `step` is how long a step takes, or 0. `leak_per_second` is what the leak findings come to.
double RecentGrowth(const RecentCourse& course, Nanos step, double leak_per_second);

// The highest level of the last few steps. A spike at the start of a run says nothing of what the next step needs.
std::int64_t RecentHigh(const RecentCourse& course, Nanos step);

}  // namespace memtrace
