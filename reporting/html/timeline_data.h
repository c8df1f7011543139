// Replays a process for its timelines.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "absl/status/status.h"
#include "reporting/html/catalog.h"
#include "reporting/html/page.h"
#include "reporting/html/survey.h"
#include "reporting/read/run.h"
#include "reporting/util/progress.h"

namespace memtrace {

// Adds "rss", "regions" and "phases" to a process's data, and "timeline" to each of its "tracks". Reads the trace
// twice.
absl::Status AddTimelines(const ProcessTrace& trace, const ProcessReport& process, const Allowance& allowance,
                          const OwnCodeRules& rules, Catalog& catalog, Page& page, Progress& progress,
                          nlohmann::json& data);

}  // namespace memtrace
