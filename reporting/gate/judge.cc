#include "reporting/gate/judge.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/util/text.h"

namespace memtrace::gate {
namespace {

constexpr std::size_t kMostNamed = 5;

// "a; b; c; 12 more".
std::string ListOf(std::vector<std::string> labels) {
  if (labels.size() > kMostNamed) {
    const std::size_t more = labels.size() - kMostNamed;
    labels.resize(kMostNamed);
    labels.push_back(absl::StrCat(more, " more"));
  }
  return absl::StrJoin(labels, "; ");
}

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
      comparison_.reasons.emplace_back(
          "The baseline holds no process's peak. Record one with --update, or gate regions with --regions-only.");
      return;
    }
    for (PeakComparison& peak : comparison_.peaks) {
      if (peak.subject.region && run.regions_dropped && !mode_.prune) {
        Mark(peak, Verdict::kUnjudged, capped_);
      } else {
        AgainstBaseline(peak, baseline.policy);
      }
    }
    if (!absent_.empty()) ExcuseNewcomers();
    Refuse(capped_, "The size cap dropped spans, so these cannot be judged: ",
           ". Raise MEMTRACE_MAX_SIZE, or gate no regions with --update --prune.");
    Refuse(absent_, "In the baseline and absent from this run: ", ". If that is meant, use --update --prune.");
    Refuse(incomparable_, "The baseline was recorded with other settings of --include-shared or --include-workers: ",
           ". Record it again with --update.");
    Note(new_, "Not in the baseline, so not compared: ", ". Record with --update.");
    // A run that ended early says nothing about gains.
    if (comparison_.reasons.empty())
      Note(dropped_, "Clearly under the baseline: ", ". Run with --update to keep the gain.");
  }

  void AgainstLimits() {
    for (PeakComparison& peak : comparison_.peaks) {
      if (!peak.after || !HasLimits(peak)) continue;
      Enforce(LimitFor(policy_.max_peak, peak.subject.device), "The peak", peak.after->bytes, peak);
      Enforce(LimitFor(policy_.max_reserved, peak.subject.device), "Reserved memory",
              peak.after->reserved_bytes.value_or(0), peak);
    }
    RequireSubjects(policy_.max_peak, "peak", [](const Peak&) { return true; });
    RequireSubjects(policy_.max_reserved, "reserved memory",
                    [](const Peak& p) { return p.reserved_bytes.has_value(); });
  }

 private:
  void AgainstBaseline(PeakComparison& peak, const Policy& recorded_with) {
    const bool unrecorded = peak.before ? peak.after && peak.before->with_shared != peak.after->with_shared
                                        : peak.subject.process == kWorkers && !recorded_with.include_workers;
    if (!peak.after) {
      if (!mode_.prune) Mark(peak, Verdict::kUnjudged, absent_);
    } else if (mode_.update) {
      if (!peak.before) peak.verdict = Verdict::kNew;
    } else if (unrecorded) {
      Mark(peak, Verdict::kUnjudged, incomparable_);
    } else if (!peak.before && peak.subject.region) {
      Mark(peak, Verdict::kNew, new_);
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
      peak.faults.push_back(
          peak.before
              ? absl::StrCat("The peak rose from ", FormatBytes(peak.old_bytes()), " to ",
                             FormatBytes(peak.new_bytes()), ": ", FormatGrowth(peak.old_bytes(), peak.new_bytes()),
                             ", past the tolerance of ", tolerance.text(), ".")
              : absl::StrCat("It is not in the baseline, and its peak is ", FormatBytes(peak.new_bytes()), "."));
    } else if (-peak.growth() > std::max(allowed, Tolerance().AllowedRise(peak.old_bytes()))) {
      Mark(peak, Verdict::kDropped, dropped_);
    }
  }

  // A region is part of its process's peak, so limits apply to regions only where there are no processes.
  [[nodiscard]] bool HasLimits(const PeakComparison& peak) const { return !peak.subject.region || mode_.regions_only; }

  static void Enforce(const Limit* limit, const char* what, std::int64_t bytes, PeakComparison& peak) {
    if (limit == nullptr || bytes <= limit->bytes) return;
    peak.verdict = Verdict::kFailed;
    peak.faults.push_back(absl::StrCat(what, " is ", FormatBytes(bytes), ", which is ",
                                       FormatBytes(bytes - limit->bytes), " over the limit of ", limit->text, "."));
  }

  // A limit that applies to nothing would pass whatever the program did.
  void RequireSubjects(const Limits& limits, const char* what, bool (*measured)(const Peak&)) {
    for (const auto& entry : limits) {
      const bool applies = std::ranges::any_of(comparison_.peaks, [&](const PeakComparison& peak) {
        return peak.after && HasLimits(peak) && measured(*peak.after) &&
               (entry.first.empty() || entry.first == peak.subject.device);
      });
      if (applies) continue;
      comparison_.reasons.push_back(absl::StrCat("The limit ", entry.second.text,
                                                 " applies to nothing: the run recorded no ", what, " on ",
                                                 entry.first.empty() ? "any device" : entry.first, "."));
    }
  }

  static void Mark(PeakComparison& peak, Verdict verdict, std::vector<std::string>& labels) {
    peak.verdict = verdict;
    labels.push_back(peak.subject.Label());
  }

  void Refuse(const std::vector<std::string>& labels, const char* before, const char* after) {
    if (!labels.empty()) comparison_.reasons.push_back(absl::StrCat(before, ListOf(labels), after));
  }

  void Note(const std::vector<std::string>& labels, const char* before, const char* after) {
    if (!labels.empty()) comparison_.notes.push_back(absl::StrCat(before, ListOf(labels), after));
  }

  Comparison& comparison_;
  const Policy& policy_;
  CheckMode mode_;
  std::vector<std::string> absent_;
  std::vector<std::string> capped_;
  std::vector<std::string> incomparable_;
  std::vector<std::string> new_;
  std::vector<std::string> dropped_;
};

void MoveToNotes(std::vector<Incident>& incidents, const char* prefix, Comparison& comparison) {
  if (incidents.empty()) return;
  std::vector<std::string> others;
  for (std::size_t i = 1; i < incidents.size(); ++i) others.push_back(incidents[i].site.Label());
  comparison.notes.push_back(
      absl::StrCat(prefix, incidents.front().message, others.empty() ? "" : " So too at " + ListOf(others) + "."));
  incidents.clear();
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
    return {.outcome = Outcome::kUnjudged,
            .reasons = {"No limit was given: use --baseline FILE, --max-peak SIZE or --max-reserved SIZE."}};
  }
  Comparison comparison = Compare(baseline ? Expected(*baseline, run, policy, mode) : Measurement(), run);
  comparison.reasons = run.defects;
  Judgement judgement(comparison, policy, mode);
  if (baseline) judgement.AgainstBaseline(*baseline, run);
  judgement.AgainstLimits();

  if (mode.update) {
    MoveToNotes(comparison.new_ooms, "An OOM that the baseline will accept: ", comparison);
    MoveToNotes(comparison.new_leaks, "A leak that the baseline will accept: ", comparison);
  } else if (!baseline) {
    MoveToNotes(comparison.new_leaks, "Not gated without a baseline: ", comparison);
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
