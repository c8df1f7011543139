#include <cstddef>
#include <utility>

#include "reporting/commands/comparing.h"
#include "reporting/commands/reading.h"
#include "reporting/gate/comparison.h"
#include "reporting/gate/measurement.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

absl::StatusOr<int> Diff(const Arguments& arguments) {
  if (arguments.operands.size() != 2) {
    return absl::InvalidArgumentError("diff needs two runs or saved reports, OLD and NEW; see `memtrace diff --help`");
  }
  MEMTRACE_ASSIGN_OR_RETURN(const std::size_t sites, SitesShown(arguments));
  MEMTRACE_RETURN_IF_ERROR(HtmlOptionsFrom(arguments).status());
  MEMTRACE_ASSIGN_OR_RETURN(const Reading old_side, LoadSide(arguments.operands[0], arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const Reading new_side, LoadSide(arguments.operands[1], arguments));
  const gate::Measurement before = gate::MeasureDevices(old_side.report);
  const gate::Measurement after = gate::MeasureDevices(new_side.report);

  gate::Comparison comparison = gate::Compare(before, after);
  using Side = gate::Remark::Side;
  for (const auto& [side, run] : {std::pair(Side::kOld, &before), std::pair(Side::kNew, &after)}) {
    for (const gate::Remark& defect : run->defects) comparison.notes.push_back({defect.what, side});
    for (const gate::Remark& note : run->notes) comparison.notes.push_back({note.what, side});
  }
  MEMTRACE_RETURN_IF_ERROR(ShowComparison(comparison, arguments, sites));
  if (arguments.Has("html")) MEMTRACE_RETURN_IF_ERROR(WritePage(arguments, new_side, &comparison, old_side));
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
