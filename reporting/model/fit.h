// The answer of `memtrace fit`.
#pragma once

#include <optional>
#include <vector>

#include "reporting/model/dry_run.h"
#include "reporting/model/report.h"

namespace memtrace {

struct FitAnswer {
  PretendCard card;
  Fit fit;
  std::optional<Fit> with_expandable_segments;  // absent if the job uses them already
  Report report;                                // at `fit.value`; on a larger card if it does not fit
  std::vector<DivertedFile> diverted;
};

// The card with the highest peak, or null if the job used none.
inline const DeviceUsage* BusiestCard(const Report& report) {
  const DeviceUsage* busiest = nullptr;
  for (const DeviceUsage& usage : report.devices) {
    if (usage.device == format::kCpuDevice || usage.allocations == 0) continue;
    if (busiest == nullptr || usage.peak.bytes > busiest->peak.bytes) busiest = &usage;
  }
  return busiest;
}

}  // namespace memtrace
