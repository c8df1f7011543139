#include "reporting/commands/comparing.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "reporting/analyses/build_report.h"
#include "reporting/commands/reading.h"
#include "reporting/gate/saved_report.h"
#include "reporting/gate/views.h"
#include "reporting/gate/wording.h"
#include "reporting/html/html_report.h"
#include "reporting/util/files.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"

namespace memtrace {
namespace {

// GitHub's job summary may already hold what the step's other commands wrote.
absl::Status WriteMarkdown(const std::string& path, const std::string& markdown) {
  const char* summary = std::getenv("GITHUB_STEP_SUMMARY");
  if (summary == nullptr || path != summary) return WriteFileAtomically(path, markdown);
  std::ofstream file(path, std::ios::app);
  file << "\n" << markdown << std::flush;
  return file ? absl::OkStatus() : FileError(path, errno);
}

}  // namespace

std::vector<Flag> WithComparisonFlags(std::vector<Flag> flags) {
  flags.insert(flags.end(), {{"json", "", "Print JSON in place of text."},
                             {"markdown", "FILE", "Also write Markdown, for a pull-request comment or a job summary."},
                             {"top", "N", "Show N sites for each peak, or `all` (default 8)."}});
  return WithOwnCodeFlags(WithHtmlFlags(std::move(flags)));
}

absl::StatusOr<ComparedSide> LoadSide(const std::string& path, const ReportOptions& options) {
  MEMTRACE_ASSIGN_OR_RETURN(std::optional<Report> saved, gate::ReadIfSavedReport(path));
  if (saved && !(options.own_code.own.empty() && options.own_code.not_own.empty())) {
    PrintNotice(path + ": a saved report keeps its sites; give --own and --not-own to `memtrace report`");
  }
  if (saved) return ComparedSide{.name = path, .report = *std::move(saved)};
  MEMTRACE_ASSIGN_OR_RETURN(Run run, OpenRunAloud({path}));
  MEMTRACE_ASSIGN_OR_RETURN(Report report, BuildReport(run, options));
  return ComparedSide{path, std::move(run), std::move(report)};
}

absl::StatusOr<std::size_t> SitesShown(const Arguments& arguments) {
  std::size_t sites = gate::kDefaultSitesShown;
  const std::optional<std::string> text = arguments.Value("top");
  if (text == "all") return std::numeric_limits<std::size_t>::max();
  if (text && (!absl::SimpleAtoi(*text, &sites) || sites == 0)) {
    return absl::InvalidArgumentError("--top: '" + *text + "' is neither a whole number above 0 nor `all`");
  }
  return sites;
}

absl::Status ShowComparison(const gate::Comparison& comparison, const Arguments& arguments, std::size_t sites) {
  absl::Status status =
      PrintResult(arguments.Has("json") ? gate::ComparisonJson(comparison)
                                        : gate::ComparisonText(comparison, Terminal::For(stdout), sites));
  if (const auto path = arguments.Value("markdown"))
    status.Update(WriteMarkdown(*path, gate::ComparisonMarkdown(comparison, sites)));
  return status;
}

}  // namespace memtrace
