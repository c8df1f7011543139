// What `diff` and `check` print.
#pragma once

#include <cstddef>
#include <string>

#include "reporting/gate/comparison.h"
#include "reporting/util/terminal.h"

namespace memtrace::gate {

// Leaves out Comparison::reasons, which belong on stderr.
std::string ComparisonText(const Comparison& comparison, const Terminal& terminal, std::size_t sites);
// The part of ComparisonText that explains one peak.
std::string PeakText(const PeakComparison& peak, Outcome outcome, const Terminal& terminal, std::size_t sites);

}  // namespace memtrace::gate
