// What `diff` and `check` have in common.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/analyses/analysis.h"
#include "reporting/commands/command.h"
#include "reporting/gate/comparison.h"
#include "reporting/html/comparison_page.h"

namespace memtrace {

// `flags`, then those that choose the output and the user's own code.
std::vector<Flag> WithComparisonFlags(std::vector<Flag> flags);

// From a trace file, a run's folder, a folder of runs or a saved report. `options` cannot apply to the last.
absl::StatusOr<ComparedSide> LoadSide(const std::string& path, const ReportOptions& options);

// From --top.
absl::StatusOr<std::size_t> SitesShown(const Arguments& arguments);

// Prints text or, with --json, JSON. Writes --markdown.
absl::Status ShowComparison(const gate::Comparison& comparison, const Arguments& arguments, std::size_t sites);

}  // namespace memtrace
