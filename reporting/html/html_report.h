// The single-file HTML pages of `report`, `diff` and `check`.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "reporting/commands/command.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// A run and its report. Both are null for a side of a comparison that has no trace.
struct ReportedRun {
  const Run* run = nullptr;
  const Report* report = nullptr;
};

struct PageContent {
  std::string title;
  std::vector<ReportedRun> runs;
  std::string text;                            // for where scripts cannot run
  const nlohmann::json* comparison = nullptr;  // of the two runs
};

// `flags`, then --html and those that shape the page.
std::vector<Flag> WithHtmlFlags(std::vector<Flag> flags);
// Refuses those that shape the page without --html.
absl::Status CheckHtmlFlags(const Arguments& arguments);

// These write the file that --html names.
absl::Status WriteHtmlReport(const Arguments& arguments, const Run& run, const Report& report);
absl::Status WriteHtmlPage(const Arguments& arguments, const PageContent& content);

}  // namespace memtrace
