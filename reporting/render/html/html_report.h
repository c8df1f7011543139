// The single-file HTML pages of `report`, `diff` and `check`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "reporting/analyses/build_report.h"
#include "reporting/gate/comparison.h"

namespace memtrace {

// A run to draw. Both are null for a side of a comparison that has no trace, such as a saved report or a baseline.
struct DrawnRun {
  std::string name;  // as the user gave it
  const Report* report = nullptr;
  const Histories* histories = nullptr;
};

struct HtmlOptions {
  ReportOptions report;
  std::optional<StepRange> steps;  // to keep in full
  std::int64_t events = 600'000;   // how many events the page may keep one by one; the other limits follow from it
};

// What to ask of BuildReport for a page: the processes that failed, then main ones, the highest first.
Histories HistoriesToDraw();

absl::StatusOr<std::string> RenderHtml(const DrawnRun& run, const HtmlOptions& options);
absl::StatusOr<std::string> RenderHtml(const gate::Comparison& comparison, const DrawnRun& before,
                                       const DrawnRun& after, const HtmlOptions& options);

}  // namespace memtrace
