// The sentences of the gate's reasons, notes and faults.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reporting/gate/comparison.h"

namespace memtrace::gate {

std::vector<std::string> Reasons(const Comparison& comparison);
std::vector<std::string> Notes(const Comparison& comparison);
std::string Sentence(const Incident& incident);

std::vector<std::string> Faults(const PeakComparison& peak);
// The faults, and then whether the peak moved to another phase of the step.
std::vector<std::string> Sentences(const PeakComparison& peak);

// "+2.10 MiB (+2.0%)".
std::string FormatGrowth(std::int64_t old_bytes, std::int64_t new_bytes);

}  // namespace memtrace::gate
