#include "reporting/commands/comparing.h"
#include "reporting/commands/reading.h"
#include "reporting/gate/comparison.h"
#include "reporting/gate/measurement.h"
#include "reporting/html/html_report.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

absl::StatusOr<int> Diff(const Arguments& arguments) {
  if (arguments.operands.size() != 2) {
    return absl::InvalidArgumentError("diff needs two runs or saved reports, OLD and NEW; see `memtrace diff --help`");
  }
  MEMTRACE_ASSIGN_OR_RETURN(const std::size_t sites, SitesShown(arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const ReportOptions options, ReportOptionsFrom(arguments));
  MEMTRACE_RETURN_IF_ERROR(CheckHtmlFlags(arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const ComparedSide old_side, LoadSide(arguments.operands[0], options));
  MEMTRACE_ASSIGN_OR_RETURN(const ComparedSide new_side, LoadSide(arguments.operands[1], options));
  const gate::Measurement before = gate::MeasureDevices(old_side.report);
  const gate::Measurement after = gate::MeasureDevices(new_side.report);

  gate::Comparison comparison = gate::Compare(before, after);
  for (const auto& [name, side] : {std::pair("Old run: ", &before), std::pair("New run: ", &after)}) {
    for (const std::string& defect : side->defects) comparison.notes.push_back(name + defect);
    for (const std::string& note : side->notes) comparison.notes.push_back(name + note);
  }
  MEMTRACE_RETURN_IF_ERROR(ShowComparison(comparison, arguments, sites));
  if (arguments.Has("html")) MEMTRACE_RETURN_IF_ERROR(WriteComparisonPage(arguments, comparison, old_side, new_side));
  return kExitOk;
}

}  // namespace

Command DiffCommand() {
  return {
      .name = "diff",
      .summary = "Show how the peak, the allocation count and the sites changed between two runs.",
      .usage = "OLD NEW [OPTIONS]",
      .description =
          "Shows how each device's peak, its allocation count and its sites changed, largest change first. OLD and NEW "
          "are each a trace file, a run's folder, a folder of runs, or what `memtrace report --json` printed. The "
          "status is 0 whatever changed: `memtrace check` is the command that judges.",
      .flags = WithComparisonFlags({}),
      .examples = {"memtrace diff memtrace-out/before memtrace-out/after",
                   "memtrace diff main.json memtrace-out --json"},
      .run = Diff,
  };
}

}  // namespace memtrace
