// What CUDA adds to a report: segments at the peak and at each OOM, the verdict, what else is on the card, pinned
// memory.
#pragma once

#include <memory>

#include "reporting/analyses/analysis.h"

namespace memtrace {

std::unique_ptr<Analysis> MakeCardAnalysis(const ProcessState& state);

// Gives each of the report's devices the CUDA figures of the process that used them most.
void MergeCards(Report& report);

}  // namespace memtrace
