#include "reporting/explain/trend.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace memtrace {
namespace {

constexpr double kWarmUpShare = 0.15;
constexpr double kLeastSteps = 5;
constexpr double kLeastCoverage = 0.7;
// Each rise from stretch to stretch must be at least this share of the mean.
constexpr double kLeastPace = 0.3;
constexpr double kLeastGrowthOverScatter = 4;

template <typename Project>
double Median(std::span<const Reading> readings, Project project) {
  std::vector<double> values;
  for (const Reading& reading : readings) values.push_back(project(reading));
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// One reading for each of `count` equal stretches of steps that has any.
std::vector<Reading> Medians(std::span<const Reading> readings, int count) {
  const double first = readings.front().step;
  const double width = (readings.back().step - first) / count;
  std::vector<Reading> medians;
  for (int stretch = 1; !readings.empty(); ++stretch) {
    const auto end = stretch == count ? readings.end()
                                      : std::ranges::lower_bound(readings, first + stretch * width, {}, &Reading::step);
    const std::span<const Reading> part(readings.begin(), end);
    readings = readings.subspan(part.size());
    if (part.empty()) continue;
    medians.push_back({Median(part, [](const Reading& r) { return r.step; }),
                       Median(part, [](const Reading& r) { return r.bytes; })});
  }
  return medians;
}

// Too few for medians: those that are a step apart or more.
std::vector<Reading> Spread(std::span<const Reading> readings) {
  std::vector<Reading> spread;
  for (const Reading& reading : readings) {
    if (spread.empty() || reading.step >= spread.back().step + 1) spread.push_back(reading);
  }
  return spread;
}

double Slope(const Reading& from, const Reading& to) { return (to.bytes - from.bytes) / (to.step - from.step); }

}  // namespace

Trend FitTrend(const std::vector<Reading>& readings, double end, std::size_t least_readings) {
  if (readings.empty()) return {};
  const double span = readings.back().step - readings.front().step;
  if (span < kLeastCoverage * (end - readings.front().step)) return {};
  const double settled = std::max(readings.front().step + kWarmUpShare * span, 1.0);
  const std::span<const Reading> used(std::ranges::lower_bound(readings, settled, {}, &Reading::step), readings.end());
  if (used.size() < least_readings || used.back().step - used.front().step < kLeastSteps) return {};
  const std::vector<Reading> medians = used.size() <= 4 ? Spread(used) : Medians(used, 4);
  if (medians.size() < 3) return {};

  Trend trend{.known = true, .bytes_per_step = Slope(medians.front(), medians.back())};
  trend.growth = trend.bytes_per_step * span;
  const double scatter = Median(used, [&](const Reading& r) {
    return std::abs(r.bytes - medians.front().bytes - trend.bytes_per_step * (r.step - medians.front().step));
  });
  trend.steady =
      trend.bytes_per_step > 0 && medians.back().bytes - medians.front().bytes >= kLeastGrowthOverScatter * scatter;
  for (std::size_t i = 1; i < medians.size(); ++i) {
    trend.steady = trend.steady && Slope(medians[i - 1], medians[i]) >= kLeastPace * trend.bytes_per_step;
  }
  return trend;
}

}  // namespace memtrace
