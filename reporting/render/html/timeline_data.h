// A process's timelines, from its history.
#pragma once

#include "absl/status/status.h"
#include "reporting/facts/history.h"
#include "reporting/facts/holding.h"
#include "reporting/render/html/catalog.h"
#include "reporting/render/html/moment_chooser.h"
#include "reporting/render/html/page.h"

namespace memtrace {

// Adds "rss", "regions" and "phases" to a process's data, and "timeline" to each of its "tracks".
absl::Status AddTimelines(const History& history, const ProcessReport& process, const Allowance& allowance,
                          const ReportOptions& options, Catalog& catalog, Page& page, Json& data);

}  // namespace memtrace
