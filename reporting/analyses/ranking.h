// How findings are ranked, and how long growth can go on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "reporting/model/finding.h"

namespace memtrace {

inline double ShareOf(std::int64_t part, std::int64_t whole) {
  return whole <= 0 ? 0 : std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0);
}

// Growth of any size ranks above advice, and each ranks by its share of the whole. An odd rank is among the advice.
inline double GrowthImportance(std::int64_t grown, std::int64_t whole) { return 50 + 40 * ShareOf(grown, whole); }
inline double RankImportance(std::int64_t difference, std::int64_t peak) { return 25 + 20 * ShareOf(difference, peak); }
inline double SavingImportance(std::int64_t saved, std::int64_t peak) { return 10 + 30 * ShareOf(saved, peak); }

// Nothing if the capacity is not known.
inline std::optional<Forecast> Extrapolate(Forecast::Room room, std::int64_t capacity, std::int64_t used,
                                           double bytes_per_step) {
  if (capacity <= 0 || bytes_per_step <= 0) return std::nullopt;
  const double left = std::clamp(static_cast<double>(capacity - used) / bytes_per_step, 0.0, 1e15);
  return Forecast{room, capacity, static_cast<std::int64_t>(left)};
}

}  // namespace memtrace
