// A comparison, for each of its readers.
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

std::string ComparisonJson(const Comparison& comparison);
std::string ComparisonJunit(const Comparison& comparison, std::size_t sites);
std::string ComparisonMarkdown(const Comparison& comparison, std::size_t sites);
// GitHub Actions workflow commands. Files are named relative to the folder `workspace` where they are inside it.
std::string GitHubAnnotations(const Comparison& comparison, const std::string& workspace);

}  // namespace memtrace::gate
