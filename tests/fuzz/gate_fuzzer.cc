// Feeds the readers of baselines and saved reports, and takes what they accept through judging and every view.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "reporting/gate/baseline.h"
#include "reporting/gate/judge.h"
#include "reporting/gate/saved_report.h"
#include "reporting/render/ci/ci_files.h"
#include "reporting/render/json/documents.h"
#include "reporting/render/text/comparison.h"
#include "reporting/wording/comparison.h"

namespace memtrace::gate {
namespace {

void Render(const Comparison& comparison) {
  ComparisonText(comparison, Terminal(), kDefaultSitesShown);
  RenderJson(comparison);
  ComparisonJunit(comparison, kDefaultSitesShown);
  ComparisonMarkdown(comparison, kDefaultSitesShown);
  GitHubAnnotations(comparison, "");
}

// Whatever --update writes must read back, and the run that it was written from must not fail against it.
void CheckUpdate(const Baseline& updated, const Measurement& run, const Policy& policy, CheckMode mode) {
  const absl::StatusOr<Baseline> read = ParseBaseline("updated", BaselineText(updated));
  if (!read.ok() || Judge(*read, run, policy, {.regions_only = mode.regions_only}).outcome == Outcome::kFailed)
    std::abort();
}

// The input is a baseline, a form feed and a report. Either may be left out.
void Fuzz(std::string_view input) {
  const std::size_t split = input.find('\f');
  const absl::StatusOr<Baseline> parsed = ParseBaseline("baseline", input.substr(0, split));
  const absl::StatusOr<Report> report = ParseSavedReport("report", input.substr(split + 1));
  const std::optional<Baseline> baseline = parsed.ok() ? std::optional(*parsed) : std::nullopt;
  if (baseline) Render(Compare(baseline->measurement, report.ok() ? MeasureDevices(*report) : Measurement()));
  if (!report.ok()) return;

  const Policy policy = baseline ? baseline->policy : Policy();
  for (const bool regions_only : {false, true}) {
    const Measurement run = regions_only ? MeasureRegions(*report) : MeasureProcesses(*report, policy);
    Render(Judge(baseline, run, policy, {.regions_only = regions_only}));
    const CheckMode update{.update = true, .prune = input.size() % 2 == 0, .regions_only = regions_only};
    if (Judge(baseline, run, policy, update).outcome == Outcome::kUpdated) {
      CheckUpdate(Updated(baseline, run, policy, update), run, policy, update);
    }
  }
}

}  // namespace
}  // namespace memtrace::gate

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  memtrace::gate::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
