// The shape of each device's tensors over the run, for small charts.
#pragma once

#include <memory>

#include "reporting/analyses/analysis.h"

namespace memtrace {

// Fills DeviceUsage::outline.
std::unique_ptr<Analysis> MakeOutlineAnalysis(const ProcessState& state);

}  // namespace memtrace
