// Each region's own peak and its sites: the highest over the spans that share a name.
#pragma once

#include <memory>

#include "reporting/analyses/analysis.h"

namespace memtrace {

std::unique_ptr<Analysis> MakeRegionAnalysis(const ProcessState& state);

// Fills Report::regions from the processes'.
void MergeRegions(Report& report);

}  // namespace memtrace
