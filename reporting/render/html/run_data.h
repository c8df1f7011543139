// One run as the page's script reads it.
#pragma once

#include "absl/status/statusor.h"
#include "reporting/render/html/html_report.h"
#include "reporting/render/html/page.h"
#include "reporting/render/json/values.h"

namespace memtrace {

// The timelines go into `page`, and the result names them.
absl::StatusOr<Json> RunData(const DrawnRun& run, const HtmlOptions& options, Page& page);

}  // namespace memtrace
