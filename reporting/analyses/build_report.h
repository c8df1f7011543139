// Replays a run's processes in parallel through every analysis.
#pragma once

#include "absl/status/statusor.h"
#include "reporting/analyses/analysis.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// Shows a progress bar if stderr is a terminal and reading takes over a second.
absl::StatusOr<Report> BuildReport(const Run& run, const ReportOptions& options = {});

}  // namespace memtrace
