#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reporting/commands/comparing.h"
#include "reporting/commands/reading.h"
#include "reporting/gate/comparison.h"
#include "reporting/gate/measurement.h"
#include "reporting/util/status.h"
#include "reporting/wording/moments.h"

namespace memtrace {
namespace {

using Side = gate::Remark::Side;

// Gives a side the moment that `flag` names. A saved report has only the one that it was saved with.
absl::Status MoveTo(const When& when, const std::string& flag, const Arguments& arguments, LoadedRun& side) {
  if (side.run) return ChooseMoment(when, flag, arguments, side);
  if (!side.report.at) {
    return absl::InvalidArgumentError(absl::StrCat(side.name, ": this report was saved without --at, so it holds only ",
                                                   "the peak; save it with `memtrace report --json --at ", when.text,
                                                   "`"));
  }
  return absl::OkStatus();
}

// At the side's moment if it has one. Totals and regions belong to a whole run, and are then left out.
gate::Measurement MeasureSide(const Report& report, bool at_moment) {
  if (!at_moment) return gate::MeasureDevices(report);
  Report then = report;
  then.regions.clear();
  for (DeviceUsage& device : then.devices) {
    if (report.at->kind == When::Kind::kPeak) break;
    device = {.device = device.device, .name = device.name, .peak = device.at ? device.at->live : Holding()};
  }
  gate::Measurement measurement = gate::MeasureDevices(then);
  for (auto& [subject, peak] : measurement.peaks) {
    peak.allocations.reset();
    peak.reserved_bytes.reset();
    peak.phase.clear();
  }
  return measurement;
}

void AddRemarks(const gate::Measurement& run, Side side, gate::Comparison& comparison) {
  for (const gate::Remark& defect : run.defects) comparison.notes.push_back({defect.what, side});
  for (const gate::Remark& note : run.notes) comparison.notes.push_back({note.what, side});
}

// A spike at the start can be both runs' peak while one of them leaks.
bool EndsDifferUnderEqualPeaks(const gate::Comparison& comparison, const Report& before, const Report& after) {
  const auto at_end = [](const Report& report) {
    double bytes = 0;
    for (const ProcessReport& process : report.processes) {
      for (const DeviceUsage& device : process.devices)
        bytes += process.info.worker ? 0 : static_cast<double>(device.at_end.bytes);
    }
    return bytes;
  };
  constexpr double kWorthALook = 0.05;
  const auto [less, more] = std::minmax({at_end(before), at_end(after)});
  return less > 0 && more - less > kWorthALook * more &&
         std::ranges::all_of(comparison.peaks, [](const gate::PeakComparison& peak) { return peak.changes.empty(); });
}

struct Sides {
  LoadedRun before;
  LoadedRun after;
  bool one_run = false;
  std::optional<When> asked;  // of both runs
};

absl::StatusOr<Sides> TwoMoments(const Arguments& arguments) {
  if (arguments.Has("at") || arguments.operands.size() > 1 || !arguments.Has("from")) {
    return absl::InvalidArgumentError(
        "to compare two moments, give one run and --from WHEN --to WHEN; to compare two runs, give both and --at WHEN");
  }
  MEMTRACE_ASSIGN_OR_RETURN(const std::optional<When> from, WhenFrom(arguments, "from"));
  MEMTRACE_ASSIGN_OR_RETURN(const std::optional<When> to, WhenFrom(arguments, "to"));
  Sides sides{.one_run = true};
  MEMTRACE_ASSIGN_OR_RETURN(
      sides.after, LoadSide(arguments.operands.empty() ? kDefaultRunFolder : arguments.operands[0], arguments));
  if (!sides.after.run) {
    return absl::InvalidArgumentError(sides.after.name +
                                      ": a saved report holds one moment at most; --from and --to need the run itself");
  }
  sides.before = {.run = sides.after.run, .report = sides.after.report, .histories = sides.after.histories};
  MEMTRACE_RETURN_IF_ERROR(ChooseMoment(*from, "from", arguments, sides.before));
  MEMTRACE_RETURN_IF_ERROR(ChooseMoment(to.value_or(*When::Parse("end")), "to", arguments, sides.after));
  return sides;
}

absl::StatusOr<Sides> TwoRuns(const Arguments& arguments) {
  if (arguments.operands.size() != 2) {
    return absl::InvalidArgumentError(
        "diff needs two runs or saved reports, OLD and NEW, or one run with --from and --to; see `memtrace diff "
        "--help`");
  }
  Sides sides;
  MEMTRACE_ASSIGN_OR_RETURN(sides.asked, WhenFrom(arguments, "at"));
  if (sides.asked && sides.asked->kind == When::Kind::kPeak) sides.asked.reset();
  MEMTRACE_ASSIGN_OR_RETURN(sides.before, LoadSide(arguments.operands[0], arguments));
  MEMTRACE_ASSIGN_OR_RETURN(sides.after, LoadSide(arguments.operands[1], arguments));
  for (LoadedRun* side : {&sides.before, &sides.after}) {
    if (sides.asked) MEMTRACE_RETURN_IF_ERROR(MoveTo(*sides.asked, "at", arguments, *side));
  }
  return sides;
}

void NoteMoment(const LoadedRun& reading, Side side, const Sides& sides, gate::Comparison& comparison) {
  for (std::string& sentence : NearestMomentSentences(reading.report))
    comparison.notes.push_back({Quoted{std::move(sentence)}, sides.one_run ? Side::kOnly : side});
  if (sides.asked && !reading.report.at->SameAs(*sides.asked))
    comparison.notes.push_back({gate::remark::SavedAtOtherMoment{*reading.report.at}, side});
}

absl::StatusOr<int> Diff(const Arguments& arguments) {
  MEMTRACE_ASSIGN_OR_RETURN(const std::size_t sites, SitesShown(arguments));
  MEMTRACE_RETURN_IF_ERROR(HtmlOptionsFrom(arguments).status());
  MEMTRACE_ASSIGN_OR_RETURN(const Sides sides,
                            arguments.Has("from") || arguments.Has("to") ? TwoMoments(arguments) : TwoRuns(arguments));
  const bool at_moments = sides.one_run || sides.asked;
  const gate::Measurement before = MeasureSide(sides.before.report, at_moments);
  const gate::Measurement after = MeasureSide(sides.after.report, at_moments);

  gate::Comparison comparison = gate::Compare(before, after);
  if (at_moments) {
    comparison.moments = {*sides.before.report.at, *sides.after.report.at, sides.one_run};
    NoteMoment(sides.before, Side::kOld, sides, comparison);
    NoteMoment(sides.after, Side::kNew, sides, comparison);
  } else if (EndsDifferUnderEqualPeaks(comparison, sides.before.report, sides.after.report)) {
    comparison.notes.push_back({gate::remark::Plain::kEndsDiffer});
  }
  if (!sides.one_run) AddRemarks(before, Side::kOld, comparison);
  AddRemarks(after, sides.one_run ? Side::kOnly : Side::kNew, comparison);
  MEMTRACE_RETURN_IF_ERROR(ShowComparison(comparison, arguments, sites));
  if (arguments.Has("html")) MEMTRACE_RETURN_IF_ERROR(WritePage(arguments, sides.after, &comparison, sides.before));
  return kExitOk;
}

}  // namespace

Command DiffCommand() {
  return {
      .name = "diff",
      .summary = "Show which sites hold more or less: in one run than another, or at one moment than another.",
      .usage = "OLD NEW [--at WHEN] [OPTIONS]\n       memtrace diff [RUN] --from WHEN [--to WHEN] [OPTIONS]",
      .description = absl::StrCat(
          "Shows how each device's peak, its allocation count and its sites changed, largest change first. OLD and NEW "
          "are each a trace file, a run's folder, a folder of runs, or what `memtrace report --json` printed. The "
          "status is 0 whatever changed: `memtrace check` is the command that judges.\n\nWHEN is ",
          kMomentExamples, "."),
      .flags = WithComparisonFlags({
          {"at", "WHEN", "Compare the two runs at this moment, and not at their peaks."},
          {"from", "WHEN", "Compare two moments of one run, of which this is the old side."},
          {"to", "WHEN", "The new side for --from (default end)."},
      }),
      .examples = {"memtrace diff memtrace-out/before memtrace-out/after",
                   "memtrace diff main.json memtrace-out --json", "memtrace diff memtrace-out --from 5m --to end"},
      .run = Diff,
  };
}

}  // namespace memtrace
