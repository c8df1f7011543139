#include "reporting/analyses/trend.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace memtrace {
namespace {

constexpr double kWarmUpShare = 0.15;
constexpr double kLeastSteps = 5;
constexpr double kLeastCoverage = 0.7;
// Costly readings are taken at intervals that double.
constexpr double kLeastSlightCoverage = 0.4;
// Past the size cap, readings come in a few clusters of at least this many.
constexpr std::size_t kLeastCluster = 8;
// Each rise from stretch to stretch must be at least this share of the mean.
constexpr double kLeastPace = 0.3;
constexpr double kLeastGrowthOverScatter = 4;

// Always one of the values: the mean of two on either side of a jump would look like a stage of steady growth.
template <typename Project>
double Median(std::span<const Reading> readings, Project project) {
  std::vector<double> values;
  for (const Reading& reading : readings) values.push_back(project(reading));
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Reading Middle(std::span<const Reading> readings) {
  return {Median(readings, [](const Reading& r) { return r.step; }),
          Median(readings, [](const Reading& r) { return r.bytes; })};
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
    if (!part.empty()) medians.push_back(Middle(part));
  }
  return medians;
}

// Two clusters cannot show that growth goes on, but the halves of the second can.
std::vector<Reading> MediansOfClusters(std::span<const Reading> readings) {
  const double middle = (readings.front().step + readings.back().step) / 2;
  const std::span<const Reading> late(std::ranges::lower_bound(readings, middle, {}, &Reading::step), readings.end());
  if (late.size() < kLeastCluster || late.size() == readings.size()) return {};
  const Reading before = Middle(late.first(late.size() / 2));
  const Reading after = Middle(late.subspan(late.size() / 2));
  if (after.step < before.step + 1) return {};
  return {Middle(readings.first(readings.size() - late.size())), before, after};
}

std::span<const Reading> AfterWarmUp(std::span<const Reading> readings) {
  const double span = readings.back().step - readings.front().step;
  const double settled = std::max(readings.front().step + kWarmUpShare * span, 1.0);
  auto skipped =
      static_cast<std::size_t>(std::ranges::lower_bound(readings, settled, {}, &Reading::step) - readings.begin());
  // Without the end of the first cluster, the slope of the last would be taken for the whole run's.
  if (skipped >= kLeastCluster && skipped < readings.size() &&
      readings[skipped].step - readings[skipped - 1].step > span / 4 && readings[skipped / 2].step >= 1) {
    skipped /= 2;
  }
  return readings.subspan(skipped);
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

Trend FitTrend(const std::vector<Reading>& readings, double end, Scatter scatter) {
  if (readings.empty()) return {};
  const double span = readings.back().step - readings.front().step;
  const double coverage = scatter == Scatter::kSlight ? kLeastSlightCoverage : kLeastCoverage;
  if (span < coverage * (end - readings.front().step)) return {};
  std::span<const Reading> used = AfterWarmUp(readings);
  const std::size_t least_readings = scatter == Scatter::kSlight ? 3 : 4;
  if (scatter == Scatter::kSlight && used.size() < least_readings) used = readings;
  if (used.size() < least_readings || used.back().step - used.front().step < kLeastSteps) return {};
  std::vector<Reading> medians = used.size() <= 4 ? Spread(used) : Medians(used, 4);
  if (medians.size() < 3) medians = MediansOfClusters(used);
  if (medians.size() < 3) return {};

  Trend trend{.known = true, .bytes_per_step = Slope(medians.front(), medians.back())};
  trend.growth = trend.bytes_per_step * span;
  const double deviation = Median(used, [&](const Reading& r) {
    return std::abs(r.bytes - medians.front().bytes - trend.bytes_per_step * (r.step - medians.front().step));
  });
  trend.steady =
      trend.bytes_per_step > 0 && medians.back().bytes - medians.front().bytes >= kLeastGrowthOverScatter * deviation;
  for (std::size_t i = 1; i < medians.size(); ++i) {
    trend.steady = trend.steady && Slope(medians[i - 1], medians[i]) >= kLeastPace * trend.bytes_per_step;
  }
  return trend;
}

}  // namespace memtrace
