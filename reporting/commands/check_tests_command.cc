// `memtrace check-tests`, through which the pytest plugin uses the gate. Its flags are spelt as the plugin's, so that
// every message names what the user typed.
#include <algorithm>
#include <string>

#include "reporting/commands/comparing.h"
#include "reporting/gate/tested.h"
#include "reporting/render/json/documents.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"

namespace memtrace {
namespace {

absl::StatusOr<int> CheckTests(const Arguments& arguments) {
  const std::string path = arguments.Value("memtrace-baseline").value_or("");
  if (path.empty()) return absl::InvalidArgumentError("check-tests needs --memtrace-baseline FILE");
  const gate::CheckMode mode{arguments.Has("memtrace-update"), arguments.Has("memtrace-prune"), /*regions_only=*/true};
  gate::Policy flags;
  MEMTRACE_ASSIGN_OR_RETURN(flags.tolerance, ToleranceFrom(arguments, "memtrace-tolerance"));
  MEMTRACE_ASSIGN_OR_RETURN(const auto baseline, LoadBaseline(path, mode, "--memtrace-update", /*with_source=*/true));
  if (!arguments.Has("figures")) {
    MEMTRACE_RETURN_IF_ERROR(PrintResult(RenderRecordedRegions(baseline.value_or(gate::Baseline()).measurement)));
    return kExitOk;
  }

  MEMTRACE_ASSIGN_OR_RETURN(const LoadedRun run,
                            arguments.operands.empty() ? LoadedRun() : ReadRun(arguments.operands, arguments));
  MEMTRACE_ASSIGN_OR_RETURN(gate::Measurement tests, gate::MeasureTests(*arguments.Value("figures"), run.report));
  const auto lacks_lines = [](const auto& entry) { return entry.second.bytes > 0 && entry.second.sites.empty(); };
  if (mode.update && std::ranges::any_of(tests.peaks, lacks_lines))
    tests.notes.push_back({gate::remark::Plain::kLinesOfTestsDropped});
  MEMTRACE_ASSIGN_OR_RETURN(
      gate::Comparison comparison,
      JudgeAndUpdate(baseline, path, tests, baseline ? baseline->policy.OverriddenBy(flags) : flags, mode));
  comparison.for_pytest = true;
  MEMTRACE_RETURN_IF_ERROR(PrintResult(RenderJson(comparison)));
  return kExitOk;
}

}  // namespace

Command CheckTestsCommand() {
  return {.name = "check-tests",
          .usage = "--memtrace-baseline FILE [--figures FILE [RUN...]] [OPTIONS]",
          .description =
              "The gate as `pytest --memtrace` uses it. With --figures it prints the JSON of `memtrace check`, and "
              "takes the tests' lines from each RUN. Without it, it lists the peaks that the baseline has. The status "
              "is 0 whatever the verdict.",
          .flags = {{"figures", "FILE", "The tests' peaks, as JSON."},
                    {"memtrace-baseline", "FILE", "The baseline."},
                    {"memtrace-update", "", "Write the tests to the baseline."},
                    {"memtrace-prune", "", "With --memtrace-update: drop all other tests from it."},
                    {"memtrace-tolerance", "N%|SIZE", "How far a peak may rise above the baseline."}},
          .run = CheckTests};
}

}  // namespace memtrace
