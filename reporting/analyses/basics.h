// The analyses that the others build on.
#pragma once

#include <memory>

#include "reporting/analyses/analysis.h"

namespace memtrace {

// Each device's peaks and totals, and the peak RSS. Needs ProcessReport::ending.
std::unique_ptr<Analysis> MakePeaks(const ProcessState& state);

// Each OOM, and what was alive at it.
std::unique_ptr<Analysis> MakeOoms(const ProcessState& state);

// A finding for a rank whose peak stands out from the rest, at the site that makes the difference.
void CompareRanks(Report& report);

}  // namespace memtrace
