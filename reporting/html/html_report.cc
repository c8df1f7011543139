#include "reporting/html/html_report.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "reporting/commands/reading.h"
#include "reporting/html/page.h"
#include "reporting/html/run_data.h"
#include "reporting/html/sentences.h"
#include "reporting/util/files.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr int kPageVersion = 1;
constexpr std::size_t kMostBytes = 9'500'000;
constexpr int kMostAttempts = 3;

absl::StatusOr<std::string> Render(const PageContent& content, const HtmlOptions& options) {
  Page page;
  nlohmann::json root = {{"version", kPageVersion}, {"runs", nlohmann::json::array()}};
  if (content.comparison != nullptr) root["comparison"] = *content.comparison;
  for (const auto& [run, report] : content.runs) {
    nlohmann::json data;
    if (run != nullptr) {
      MEMTRACE_ASSIGN_OR_RETURN(data, RunData(*run, *report, options, page));
    }
    root["runs"].push_back(std::move(data));
  }
  return page.Render(content.title, content.text, root.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace

std::vector<Flag> WithHtmlFlags(std::vector<Flag> flags) {
  flags.push_back({"html", "FILE", "Also write a page with timelines, as one file that opens offline."});
  flags.push_back({"no-source", "", "Leave source lines and the command line out of the page, for sharing."});
  flags.push_back({"detail-steps", "N[-M]", "In the page of a long run, keep these steps' single blocks."});
  return flags;
}

absl::Status CheckHtmlFlags(const Arguments& arguments) {
  for (const char* flag : {"no-source", "detail-steps", "baseline-run"}) {
    if (arguments.Has(flag) && !arguments.Has("html")) {
      return absl::InvalidArgumentError(absl::StrCat("--", flag, " shapes the HTML page, so it needs --html FILE"));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteHtmlPage(const Arguments& arguments, const PageContent& content) {
  const std::string path = arguments.Value("html").value_or("");
  MEMTRACE_ASSIGN_OR_RETURN(const ReportOptions report_options, ReportOptionsFrom(arguments));
  HtmlOptions options{.own_code = report_options.own_code, .with_source = !arguments.Has("no-source")};
  std::int64_t traced = 0;
  for (const auto& [run, report] : content.runs) {
    if (run == nullptr) continue;
    ++traced;
    MEMTRACE_RETURN_IF_ERROR(RefuseToOverwriteTrace(path, *run));
    if (const auto steps = arguments.Value("detail-steps")) {
      MEMTRACE_ASSIGN_OR_RETURN(options.steps, ParseStepRange("--detail-steps", *steps, *report));
    }
  }
  options.events /= std::max<std::int64_t>(traced, 1);
  MEMTRACE_ASSIGN_OR_RETURN(const auto out, OutputFile::Create(path));

  // The limits suit all but runs with very many distinct stacks, whose size shows only once they are packed.
  std::string html;
  for (int attempt = 0; attempt < kMostAttempts && (html.empty() || html.size() > kMostBytes); ++attempt) {
    MEMTRACE_ASSIGN_OR_RETURN(html, Render(content, options));
    options.events /= 4;
  }
  out->Write(html);
  MEMTRACE_RETURN_IF_ERROR(out->Commit());
  PrintNotice(absl::StrCat("wrote ", path, " (", FormatBytes(static_cast<std::int64_t>(html.size())), ")"));
  return absl::OkStatus();
}

absl::Status WriteHtmlReport(const Arguments& arguments, const Run& run, const Report& report) {
  return WriteHtmlPage(arguments, {.title = absl::StrCat("memtrace: ", report.run),
                                   .runs = {{&run, &report}},
                                   .text = PlainSummary(report, !arguments.Has("no-source"))});
}

}  // namespace memtrace
