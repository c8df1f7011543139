#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>

#include "reporting/analyses/analyses.h"

namespace memtrace {
namespace {

std::int64_t OptimizerBytes(const CategoryBytes& bytes) {
  return bytes[static_cast<std::size_t>(Category::kOptimizer)];
}

// The categories at the highest of the sampled instants in `span`.
std::optional<CategoryBytes> HighestIn(TimeSpan span, const DeviceUsage& usage) {
  const auto total = [](const CategoryBytes& bytes) { return std::reduce(bytes.begin(), bytes.end()); };
  std::optional<CategoryBytes> highest;
  for (const CategoryPoint& point : usage.category_timeline) {
    if (point.time < span.from || point.time >= span.to) continue;
    if (!highest || total(point.bytes) > total(*highest)) highest = point.bytes;
  }
  return highest;
}

EarlierSteps StepsBefore(const Oom& oom, const DeviceUsage& usage, const Steps& steps) {
  EarlierSteps earlier;
  const auto column = static_cast<std::size_t>(std::ranges::find(steps.devices, usage.device) - steps.devices.begin());
  if (column == steps.devices.size()) return earlier;
  TimeSpan highest_step;
  for (std::size_t i = 0; i < steps.rows.size(); ++i) {
    const StepRow& row = steps.rows[i];
    const Nanos end = i + 1 < steps.rows.size() ? steps.rows[i + 1].start : steps.end;
    const bool is_before = oom.live && oom.live->step ? row.first + row.count <= *oom.live->step : end <= oom.time;
    if (!is_before) break;
    earlier.count = row.first + row.count;
    if (row.peaks[column] < earlier.peak_bytes) continue;
    earlier.peak_bytes = row.peaks[column];
    highest_step = {row.start, end};
  }
  // Optimizers make their state at the end of the first step, so that step's peak is lower than those that follow.
  if (const auto then = HighestIn(highest_step, usage); then && oom.live && oom.live->step) {
    earlier.optimizer_growth = std::max<std::int64_t>(OptimizerBytes(oom.live->categories) - OptimizerBytes(*then), 0);
  }
  return earlier;
}

}  // namespace

void DiagnoseCardOoms(ProcessFacts& /*facts*/, ProcessReport& process) {
  for (Oom& oom : process.ooms) {
    if (!oom.cuda) continue;
    oom.cuda->verdict = format::DiagnoseOom(oom.cuda->figures);
    const auto usage = std::ranges::find(process.devices, oom.device, &DeviceUsage::name);
    if (usage != process.devices.end()) oom.cuda->earlier_steps = StepsBefore(oom, *usage, process.steps);
  }
}

}  // namespace memtrace
