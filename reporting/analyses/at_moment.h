// Adds to a report what was alive at a moment of the user's choice.
#pragma once

#include "absl/status/status.h"
#include "reporting/facts/holding.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// Fills Report::at and each DeviceUsage::at of a report that was built from `run`. When a step began or an OOM happened
// is known only from that report, so the processes that were alive then are read again. NotFound if there is no such
// moment.
absl::Status AddMoment(const Run& run, const ReportOptions& options, const When& when, Report& report);

}  // namespace memtrace
