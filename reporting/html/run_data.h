// One run as the page's script reads it.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "absl/status/statusor.h"
#include "reporting/html/page.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"
#include "reporting/sites/own_code.h"
#include "reporting/views/step_spans.h"

namespace memtrace {

struct HtmlOptions {
  OwnCodeRules own_code;
  bool with_source = true;
  std::optional<StepRange> steps;  // to keep in full
  std::int64_t events = 600'000;   // how many events the run may keep one by one; the other limits follow from it
};

// `report` is that of `run`. The timelines go into `page`, and the result names them.
absl::StatusOr<nlohmann::json> RunData(const Run& run, const Report& report, const HtmlOptions& options, Page& page);

}  // namespace memtrace
