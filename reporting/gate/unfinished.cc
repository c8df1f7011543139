#include "reporting/gate/unfinished.h"

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

namespace memtrace::gate {
namespace {

// The status that a shell or a signal handler gives a program which was asked to stop.
bool IsStopped(std::int64_t status) { return status == 128 + SIGTERM || status == 128 + SIGINT; }

}  // namespace

void ExcuseEnding(const Report& report, Measurement& run) {
  std::vector<Remark> defects;
  for (Remark& defect : run.defects) {
    const auto* process = std::get_if<remark::ProcessFailed>(&defect.what);
    const auto* command = std::get_if<remark::CommandFailed>(&defect.what);
    if (process != nullptr || command != nullptr) {
      const std::int64_t status = command != nullptr ? command->status : process->status.value_or(0);
      if (status != 0 && !IsStopped(status)) run.notes.push_back(std::move(defect));
    } else if (report.whole_so_far && std::holds_alternative<remark::Incomplete>(defect.what)) {
      run.notes.push_back({remark::Plain::kJudgedSoFar});
      for (const Problem& problem : report.problems) run.notes.push_back({problem});
    } else {
      defects.push_back(std::move(defect));
    }
  }
  run.defects = std::move(defects);
}

void ExcuseAbsent(Baseline& baseline, Measurement& run) {
  auto& peaks = baseline.measurement.peaks;
  // With nothing in common, this is the baseline of some other job.
  if (std::ranges::none_of(peaks, [&](const auto& entry) { return run.peaks.contains(entry.first); })) return;
  remark::Subjects absent{remark::Subjects::Are::kNotYet};
  for (const auto& [subject, peak] : peaks) {
    const bool left_out_by_policy = subject.process == kWorkers && !baseline.policy.include_workers;
    if (!run.peaks.contains(subject) && !left_out_by_policy) absent.subjects.push_back(subject);
  }
  for (const Subject& subject : absent.subjects) peaks.erase(subject);
  if (!absent.subjects.empty()) run.notes.push_back({std::move(absent)});
}

void WithholdGains(Comparison& comparison) {
  for (PeakComparison& peak : comparison.peaks) {
    if (peak.verdict == Verdict::kDropped) peak.verdict = Verdict::kPassed;
  }
  std::erase_if(comparison.notes, [](const Remark& note) {
    const auto* listed = std::get_if<remark::Subjects>(&note.what);
    return listed != nullptr && listed->are == remark::Subjects::Are::kLower;
  });
}

}  // namespace memtrace::gate
