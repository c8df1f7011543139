// The analysis that explains a process's memory: steps, categories, leaks and advice.
#pragma once

#include <memory>

#include "reporting/analyses/analysis.h"

namespace memtrace {

// It runs the Categorizer of the replay.
std::unique_ptr<Analysis> MakeExplainer(const ProcessState& state);

}  // namespace memtrace
