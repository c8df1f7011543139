#include "reporting/gate/judge.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace memtrace::gate {
namespace {

using Are = remark::Subjects::Are;

// The part of the baseline that this check is about.
Measurement Expected(const Baseline& baseline, const Measurement& run, const Policy& policy, CheckMode mode) {
  std::set<std::optional<std::string>> ran;
  for (const auto& [subject, peak] : run.peaks) ran.insert(subject.region);
  Measurement expected = baseline.measurement;
  std::erase_if(expected.peaks, [&](const auto& entry) {
    const Subject& subject = entry.first;
    if (mode.regions_only) return !subject.region || !ran.contains(subject.region);
    return subject.process == kWorkers && !policy.include_workers;
  });
  return expected;
}

class Judgement {
 public:
  Judgement(Comparison& comparison, const Policy& policy, CheckMode mode)
      : comparison_(comparison), policy_(policy), mode_(mode) {}

  void AgainstBaseline(const Baseline& baseline, const Measurement& run) {
    const auto is_process = [](const auto& entry) { return !entry.first.region; };
    if (!mode_.regions_only && !mode_.update && std::ranges::none_of(baseline.measurement.peaks, is_process)) {
      comparison_.reasons.push_back({remark::Plain::kNoProcessInBaseline});
      return;
    }
    for (PeakComparison& peak : comparison_.peaks) {
      if (peak.subject.region && run.regions_dropped && !mode_.prune) {
        Mark(peak, Verdict::kUnjudged, Are::kCapped);
      } else {
        AgainstBaseline(peak, baseline.policy);
      }
    }
    if (marked_.contains(Are::kAbsent)) ExcuseNewcomers();
    for (const auto& [are, subjects] : marked_) {
      // A run that ended early says nothing about gains.
      if (are == Are::kLower && !comparison_.reasons.empty()) continue;
      (are < Are::kNew ? comparison_.reasons : comparison_.notes).push_back({remark::Subjects{are, subjects}});
    }
  }

  void AgainstLimits() {
    for (PeakComparison& peak : comparison_.peaks) {
      if (!peak.after || !HasLimits(peak)) continue;
      Enforce(LimitFor(policy_.max_peak, peak.subject.device), Fault::Kind::kOverLimit, peak.after->bytes, peak);
      Enforce(LimitFor(policy_.max_reserved, peak.subject.device), Fault::Kind::kReservedOverLimit,
              peak.after->reserved_bytes.value_or(0), peak);
    }
    RequireSubjects(policy_.max_peak, /*reserved=*/false);
    RequireSubjects(policy_.max_reserved, /*reserved=*/true);
  }

 private:
  void AgainstBaseline(PeakComparison& peak, const Policy& recorded_with) {
    const bool unrecorded = peak.before ? peak.after && peak.before->with_shared != peak.after->with_shared
                                        : peak.subject.process == kWorkers && !recorded_with.include_workers;
    if (!peak.after) {
      if (!mode_.prune) Mark(peak, Verdict::kUnjudged, Are::kAbsent);
    } else if (mode_.update) {
      if (!peak.before) peak.verdict = Verdict::kNew;
    } else if (unrecorded) {
      Mark(peak, Verdict::kUnjudged, Are::kIncomparable);
    } else if (!peak.before && peak.subject.region) {
      Mark(peak, Verdict::kNew, Are::kNew);
    } else {
      AgainstTolerance(peak);
    }
  }

  // Beside an absent process or device, a new one is most likely the same under another name, and no rise from zero.
  void ExcuseNewcomers() {
    for (PeakComparison& peak : comparison_.peaks) {
      if (peak.before || peak.verdict != Verdict::kFailed) continue;
      peak.verdict = Verdict::kNew;
      peak.faults.clear();
    }
  }

  void AgainstTolerance(PeakComparison& peak) {
    const Tolerance tolerance = policy_.tolerance.value_or(Tolerance());
    const std::int64_t allowed = tolerance.AllowedRise(peak.old_bytes());
    if (peak.growth() > allowed) {
      peak.verdict = Verdict::kFailed;
      peak.faults.push_back({peak.before ? Fault::Kind::kRose : Fault::Kind::kNotInBaseline, peak.new_bytes(),
                             peak.old_bytes(), tolerance.text()});
    } else if (-peak.growth() > std::max(allowed, Tolerance().AllowedRise(peak.old_bytes()))) {
      Mark(peak, Verdict::kDropped, Are::kLower);
    }
  }

  // A region is part of its process's peak, so limits apply to regions only where there are no processes.
  [[nodiscard]] bool HasLimits(const PeakComparison& peak) const { return !peak.subject.region || mode_.regions_only; }

  static void Enforce(const Limit* limit, Fault::Kind kind, std::int64_t bytes, PeakComparison& peak) {
    if (limit == nullptr || bytes <= limit->bytes) return;
    peak.verdict = Verdict::kFailed;
    peak.faults.push_back({kind, bytes, limit->bytes, limit->text});
  }

  // A limit that applies to nothing would pass whatever the program did.
  void RequireSubjects(const Limits& limits, bool reserved) {
    for (const auto& entry : limits) {
      const bool applies = std::ranges::any_of(comparison_.peaks, [&](const PeakComparison& peak) {
        return peak.after && HasLimits(peak) && (!reserved || peak.after->reserved_bytes) &&
               (entry.first.empty() || entry.first == peak.subject.device);
      });
      if (!applies) comparison_.reasons.push_back({remark::IdleLimit{entry.second.text, entry.first, reserved}});
    }
  }

  void Mark(PeakComparison& peak, Verdict verdict, Are are) {
    peak.verdict = verdict;
    marked_[are].push_back(peak.subject);
  }

  Comparison& comparison_;
  const Policy& policy_;
  CheckMode mode_;
  std::map<Are, std::vector<Subject>> marked_;
};

void MoveToNotes(std::vector<Incident>& incidents, bool accepted, Comparison& comparison) {
  if (!incidents.empty()) comparison.notes.push_back({remark::Incidents{accepted, std::exchange(incidents, {})}});
}

Outcome OutcomeOf(const Comparison& comparison, CheckMode mode) {
  // An OOM usually ends the run, and explains whatever else is wrong with it.
  if (!comparison.new_ooms.empty()) return Outcome::kFailed;
  if (!comparison.reasons.empty()) return Outcome::kUnjudged;
  const auto failed = [](const PeakComparison& peak) { return peak.verdict == Verdict::kFailed; };
  if (!comparison.new_leaks.empty() || std::ranges::any_of(comparison.peaks, failed)) return Outcome::kFailed;
  return mode.update ? Outcome::kUpdated : Outcome::kPassed;
}

}  // namespace

Comparison Judge(const std::optional<Baseline>& baseline, const Measurement& run, const Policy& policy,
                 CheckMode mode) {
  if (!baseline && !mode.update && policy.max_peak.empty() && policy.max_reserved.empty()) {
    return {.outcome = Outcome::kUnjudged, .reasons = {{remark::Plain::kNoLimit}}};
  }
  // Not even --update goes past this, or a dry run could quietly replace the figures of a real card.
  if (baseline && !baseline->measurement.peaks.empty() && baseline->measurement.dry_run != run.dry_run && !mode.prune) {
    return {.outcome = Outcome::kUnjudged,
            .reasons = {{remark::CardDiffers{baseline->measurement.dry_run, run.dry_run, /*judged=*/true}}},
            .same_environment = false,
            .dry_run = run.dry_run};
  }
  Comparison comparison = Compare(baseline ? Expected(*baseline, run, policy, mode) : Measurement(), run);
  comparison.reasons = run.defects;
  Judgement judgement(comparison, policy, mode);
  if (baseline) judgement.AgainstBaseline(*baseline, run);
  judgement.AgainstLimits();

  if (mode.update) {
    MoveToNotes(comparison.new_ooms, /*accepted=*/true, comparison);
    MoveToNotes(comparison.new_leaks, /*accepted=*/true, comparison);
  } else if (!baseline) {
    MoveToNotes(comparison.new_leaks, /*accepted=*/false, comparison);
  }
  comparison.notes.insert(comparison.notes.end(), run.notes.begin(), run.notes.end());
  for (PeakComparison& peak : comparison.peaks) {
    if (!peak.after || (!peak.before && (!baseline || peak.verdict != Verdict::kFailed))) peak.changes.clear();
    if (!run.defects.empty() && peak.verdict != Verdict::kFailed) peak.verdict = Verdict::kUnjudged;
  }
  comparison.outcome = OutcomeOf(comparison, mode);
  return comparison;
}

Baseline Updated(const std::optional<Baseline>& baseline, const Measurement& run, const Policy& policy,
                 CheckMode mode) {
  Baseline updated{.policy = policy, .measurement = run};
  if (!baseline || !mode.regions_only) return updated;
  const Measurement& old = baseline->measurement;
  const Measurement replaced = Expected(*baseline, run, policy, mode);
  updated.measurement.ooms = old.ooms;
  updated.measurement.leaks = old.leaks;
  for (const auto& [subject, peak] : old.peaks) {
    if (!replaced.peaks.contains(subject) && !(mode.prune && subject.region)) updated.measurement.peaks[subject] = peak;
  }
  return updated;
}

}  // namespace memtrace::gate
