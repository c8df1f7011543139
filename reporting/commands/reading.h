// What the commands that read runs have in common.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/analyses/analysis.h"
#include "reporting/commands/command.h"
#include "reporting/read/run.h"

namespace memtrace {

// `flags`, then --own and --not-own.
std::vector<Flag> WithOwnCodeFlags(std::vector<Flag> flags);

// "line, function, ...".
std::string GroupingNames();

// From --own, --not-own, --stacks and --group-by, where the command has them.
absl::StatusOr<ReportOptions> ReportOptionsFrom(const Arguments& arguments);

// OpenRun, with its notices printed on stderr.
absl::StatusOr<Run> OpenRunAloud(const std::vector<std::string>& paths);

// Fails if `path`, which is about to be written, is one of the run's trace files.
absl::Status RefuseToOverwriteTrace(const std::string& path, const Run& run);

}  // namespace memtrace
