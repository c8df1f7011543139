#include "reporting/render/html/html_report.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/render/html/comparison_data.h"
#include "reporting/render/html/page.h"
#include "reporting/render/html/run_data.h"
#include "reporting/render/html/summary.h"
#include "reporting/render/text/comparison.h"
#include "reporting/util/status.h"
#include "reporting/util/text.h"
#include "reporting/wording/comparison.h"

namespace memtrace {
namespace {

constexpr int kPageVersion = 1;
constexpr std::size_t kMostBytes = 9'500'000;
constexpr int kMostAttempts = 3;
constexpr std::size_t kMostTimelines = 64;
constexpr std::size_t kPlainSites = 20;

// `text` is for where scripts cannot run.
absl::StatusOr<std::string> Render(const std::string& title, const std::string& text, Json root,
                                   const std::vector<DrawnRun>& runs, HtmlOptions options) {
  options.events /= std::max<std::int64_t>(std::ranges::count_if(runs, &DrawnRun::report), 1);
  root["version"] = kPageVersion;
  // The limits suit all but runs with very many distinct stacks, whose size shows only once they are packed.
  for (int attempt = 1;; ++attempt, options.events /= 4) {
    Page page;
    root["runs"] = Json::array();
    for (const DrawnRun& run : runs) {
      MEMTRACE_ASSIGN_OR_RETURN(Json data, run.report != nullptr ? RunData(run, options, page) : Json());
      root["runs"].push_back(std::move(data));
    }
    std::string html =
        page.Render("memtrace: " + title, text, root.dump(-1, ' ', false, Json::error_handler_t::replace));
    if (html.size() <= kMostBytes || attempt == kMostAttempts) return html;
  }
}

}  // namespace

Histories HistoriesToDraw() {
  const auto interest = [](const ProcessReport& process) {
    std::int64_t peak = 0;
    for (const DeviceUsage& device : process.devices) peak += device.peak.bytes;
    return Histories::Interest{!process.ooms.empty(), !process.info.worker, peak};
  };
  return {.interest = interest, .most = kMostTimelines};
}

absl::StatusOr<std::string> RenderHtml(const DrawnRun& run, const HtmlOptions& options) {
  return Render(run.report->run, PlainSummary(*run.report), Json::object(), {run}, options);
}

absl::StatusOr<std::string> RenderHtml(const gate::Comparison& comparison, const DrawnRun& before,
                                       const DrawnRun& after, const HtmlOptions& options) {
  std::string text = ComparisonText(comparison, {}, kPlainSites);
  for (const std::string& reason : Reasons(comparison)) absl::StrAppend(&text, TerminalSafe(reason), "\n");
  const std::string inputs = before.name.empty() ? after.name : absl::StrCat(before.name, " → ", after.name);
  return Render(Headline(comparison), text, {{"comparison", ComparisonData(comparison, inputs)}}, {before, after},
                options);
}

}  // namespace memtrace
