#include "reporting/fit/remedy_search.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "reporting/fit/remedy_choice.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

using Remedies = std::vector<Remedy>;

// Until something is enough, this many are made however long they take.
constexpr int kTrialsInAnyCase = 3;
// After this many guesses at a remedy's strength, the range is halved instead.
constexpr int kGuesses = 3;

// They are kept in the order of their kinds, so that one set is one trial. An earlier one that it rules out is dropped.
Remedies With(Remedies remedies, const Remedy& added) {
  std::erase_if(remedies, [&](const Remedy& each) { return each.kind == added.kind || RulesOut(added, each); });
  remedies.insert(std::ranges::upper_bound(remedies, added.kind, {}, &Remedy::kind), added);
  return remedies;
}

class RemedySearch {
 public:
  RemedySearch(Trials& trials, const RemedyQuestion& question, FitAnswer& answer)
      : trials_(trials),
        question_(question),
        answer_(answer),
        unchanged_(question.unchanged),
        ladders_(LaddersOf(unchanged_.whole->proposed, trials.card())),
        began_(trials.CpuSeconds()) {
    measured_[{}] = unchanged_;
  }

  absl::Status Run() {
    if (!unchanged_.whole->has_expandable_segments) MEMTRACE_RETURN_IF_ERROR(TryExpandableSegments());
    const Measurement* faithful = &unchanged_;
    for (const bool may_change_results : {false, true}) {
      const Measurement* reached = faithful;
      MEMTRACE_RETURN_IF_ERROR(TryEachAlone(may_change_results));
      if (found_ == 0) {
        MEMTRACE_ASSIGN_OR_RETURN(reached, Combine(reached, may_change_results));
      }
      if (!may_change_results) faithful = reached;
      if (!IsEnough(*reached)) smallest_ = reached;
    }
    if (found_faithful_ == 0) MEMTRACE_RETURN_IF_ERROR(Shard(*faithful));
    return ListTheRest();
  }

 private:
  [[nodiscard]] std::int64_t Shortfall(const Measurement& each) const {
    return each.fit.needs.value_or(0) + each.margin - trials_.card().capacity;
  }
  static bool IsEnough(const Measurement& each) { return each.fit.is_enough; }
  // A remedy that has no effect may not have reached the job at all, so nothing is said of it.
  static bool Helps(const Measurement& with, const Measurement& without) {
    return with.whole->peak < without.whole->peak - (without.whole->peak / 1000);
  }

  [[nodiscard]] bool IsListed(const Remedies& remedies) const {
    return std::ranges::count(answer_.alternatives, remedies, &Fit::remedies) +
               std::ranges::count(failed_, remedies, &Fit::remedies) >
           0;
  }

  // For another trial, if it takes as long as the one before.
  [[nodiscard]] bool HasTime() const {
    return !timed_out_ && trials_.CpuSeconds() - began_ + latest_seconds_ <= question_.cpu_seconds;
  }

  // For sharding, and for a job that is slow and never settles, it is a hasty one, which only steers the search.
  [[nodiscard]] Trial TrialWith(const Remedies& remedies) const {
    Trial trial{.value = unchanged_.fit.value, .capacity = trials_.card().capacity, .remedies = remedies};
    if (WithoutKind(remedies, RemedyKind::kExpandableSegments).empty()) return trial;
    trial.steps = TellingSteps(*unchanged_.whole);
    if (!trial.steps) trial.effort = EffortBeside(*unchanged_.whole);
    if (HasKind(remedies, RemedyKind::kSharding)) trial.effort = Effort::kHasty;
    return trial;
  }

  // The one whose figure is printed. Shards are gathered to save them, so with sharding it goes to the job's end.
  [[nodiscard]] Trial FinalTrialWith(const Remedies& remedies) const {
    Trial trial = TrialWith(remedies);
    trial.effort = Effort::kWhole;
    if (HasKind(remedies, RemedyKind::kSharding)) trial.steps.reset();
    return trial;
  }

  absl::StatusOr<std::optional<Measurement>> Ask(const Trial& trial, bool roughly) {
    absl::StatusOr<Measurement> result = question_.measure(trial, roughly);
    if (result.ok()) return result->fit.needs ? std::optional(*std::move(result)) : std::nullopt;
    if (!absl::IsAborted(result.status())) return result.status();
    timed_out_ = trials_.obstacle().value_or(Obstacle()).kind == Obstacle::Kind::kTimedOut;
    return std::nullopt;
  }

  // Null if the job fails with them, or if there is no time. `is_vital` is for a trial on the way to the first answer.
  absl::StatusOr<const Measurement*> Measure(const Remedies& remedies, bool is_vital = false) {
    if (!measured_.contains(remedies)) {
      const Trial trial = TrialWith(remedies);
      const bool is_replay = trials_.Replay(trial) != nullptr;
      if (!is_replay && !HasTime() && !(is_vital && !timed_out_ && vital_trials_left_-- > 0)) {
        answer_.remedies_ran_out_of_time = true;
        return nullptr;
      }
      const double before = trials_.CpuSeconds();
      MEMTRACE_ASSIGN_OR_RETURN(measured_[remedies], Ask(trial, /*roughly=*/true));
      if (!is_replay) latest_seconds_ = trials_.CpuSeconds() - before;
      answer_.remedies_ran_out_of_time |= timed_out_;
      vital_trials_left_ -= !is_replay && HasTime() ? 1 : 0;
    }
    const std::optional<Measurement>& known = measured_.at(remedies);
    return known ? &*known : nullptr;
  }

  // With expandable segments too, if that is all that it lacks.
  absl::StatusOr<const Measurement*> Defragmented(const Measurement* plain) {
    if (IsEnough(*plain) || plain->whole->has_expandable_segments || Fragmentation(*plain) < Shortfall(*plain)) {
      return plain;
    }
    MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure(With(plain->fit.remedies, {}), found_ == 0));
    return with != nullptr && IsEnough(*with) ? with : plain;
  }

  static std::int64_t Fragmentation(const Measurement& each) {
    const std::vector<CardNeeds>& cards = each.whole->by_card;
    return each.fit.needs.value_or(0) - each.whole->peak - (cards.empty() ? 0 : cards.front().outside.total());
  }

  // Adds it to the answer with its final figure, which for a hasty trial takes a whole one.
  absl::Status Offer(const Measurement& enough) {
    const Trial trial = FinalTrialWith(enough.fit.remedies);
    const bool is_final = !enough.is_rough && trials_.CameThrough(trial) != nullptr;
    if (IsListed(trial.remedies)) return absl::OkStatus();
    if (!is_final && found_ > 0 && !HasTime()) {
      answer_.remedies_ran_out_of_time = true;
      return absl::OkStatus();
    }
    MEMTRACE_ASSIGN_OR_RETURN(std::optional<Measurement> exact, Ask(trial, /*roughly=*/false));
    if (!exact) return absl::OkStatus();
    const Measurement& kept = *(measured_[trial.remedies] = std::move(exact));
    if (!IsEnough(kept)) return absl::OkStatus();
    answer_.alternatives.push_back(kept.fit);
    ++found_;
    found_faithful_ += kept.fit.changes_results() ? 0 : 1;
    question_.on_found();
    return absl::OkStatus();
  }

  absl::Status TryExpandableSegments() {
    const bool is_free = trials_.Replay(TrialWith({Remedy()})) != nullptr;
    if (!is_free && Fragmentation(unchanged_) < Shortfall(unchanged_)) return absl::OkStatus();
    MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure({Remedy()}, /*is_vital=*/true));
    return with != nullptr && IsEnough(*with) ? Offer(*with) : absl::OkStatus();
  }

  // The weakest of the ladder that is enough beside `others`, or else the strongest that was measured. `enough` is one
  // that is known to be, if there is any.
  absl::StatusOr<const Measurement*> Weakest(const Ladder& ladder, const Measurement& others,
                                             const Measurement* enough = nullptr) {
    const Measurement* best = enough;
    std::size_t first = 0;  // the range that is still open
    std::size_t end = ladder.size() - (enough != nullptr ? 1 : 0);
    const auto saved = [&](const Measurement& with) { return Shortfall(others) - Shortfall(with); };
    std::int64_t reach = enough != nullptr ? saved(*enough) : Reach(ladder.back(), *others.whole);
    for (int tries = 0; first < end; ++tries) {
      std::size_t rung = first;
      while (rung + 1 < end && reach * ladder[rung].percent < Shortfall(others) * 100) ++rung;
      if (tries >= kGuesses) rung = end == ladder.size() ? end - 1 : (first + end) / 2;
      const bool is_vital = found_ == 0 && end == ladder.size();
      // With no time to spare, the one trial that is left must count.
      if (is_vital && !HasTime()) rung = end - 1;
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure(With(others.fit.remedies, ladder[rung]), is_vital));
      if (with == nullptr) break;
      if (IsEnough(*with)) {
        best = with, end = rung;
      } else {
        if (end == ladder.size()) best = with;
        first = rung + 1;
      }
      reach = saved(*with) * 100 / std::max<std::int64_t>(ladder[rung].percent, 1);
    }
    return best;
  }

  // Those that could be enough, by what is at the peak.
  absl::Status TryEachAlone(bool that_change_results) {
    std::vector<RemedyKind> tried;
    for (const Ladder& ladder : ladders_) {
      const Remedy& strongest = ladder.back();
      if (!IsOnOneCard(ladder) || strongest.changes_results() != that_change_results ||
          std::ranges::count(tried, strongest.kind) > 0 ||
          Reach(strongest, *unchanged_.whole) + Fragmentation(unchanged_) < Shortfall(unchanged_) ||
          !Bears(strongest, *unchanged_.whole)) {
        continue;
      }
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* best, Weakest(ladder, unchanged_));
      if (best == nullptr || !Helps(*best, unchanged_)) continue;
      tried.push_back(strongest.kind);
      if (found_ == 0) {
        MEMTRACE_ASSIGN_OR_RETURN(best, Defragmented(best));
      }
      if (IsEnough(*best)) MEMTRACE_RETURN_IF_ERROR(Offer(*best));
    }
    return absl::OkStatus();
  }

  // Adds one remedy after another, each for what is then at the peak. Gives the smallest that it has reached.
  absl::StatusOr<const Measurement*> Combine(const Measurement* reached, bool may_change_results) {
    std::vector<const Ladder*> unused;
    for (const Ladder& ladder : ladders_) {
      if (IsOnOneCard(ladder) && (may_change_results || !ladder.back().changes_results())) unused.push_back(&ladder);
    }
    for (bool may_add_all = true; !IsEnough(*reached);) {
      std::vector<const Ladder*> next;
      Remedies all = reached->fit.remedies;
      std::int64_t reach = Fragmentation(*reached);
      for (const Ladder* ladder : unused) {
        const Remedy& remedy = ladder->back();
        const auto is_in_the_way = [&](const Remedy& each) {
          return each.kind == remedy.kind || RulesOut(each, remedy);
        };
        if (std::ranges::any_of(all, is_in_the_way) || !Bears(remedy, *reached->whole)) continue;
        next.push_back(ladder);
        all = With(all, remedy);
        reach = std::max(reach, Reach(remedy, *reached->whole) + Fragmentation(*reached));
      }
      if (next.empty()) break;
      // Where no one of them can be enough and trials are dear, one trial with all of them saves the others.
      const bool adds_all = may_add_all && next.size() > 1 && reach < Shortfall(*reached) && IsSlow(*unchanged_.whole);
      if (!adds_all) next.resize(1), all = With(reached->fit.remedies, next.front()->back());
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure(all, /*is_vital=*/true));
      may_add_all = may_add_all && (with != nullptr || !adds_all);
      if (with != nullptr || !adds_all) {
        std::erase_if(unused, [&](const Ladder* each) { return std::ranges::count(next, each) > 0; });
      }
      if (with == nullptr || !Helps(*with, *reached)) continue;
      MEMTRACE_ASSIGN_OR_RETURN(reached, Defragmented(with));
    }
    if (!IsEnough(*reached)) return reached;
    MEMTRACE_ASSIGN_OR_RETURN(const Measurement* milder, Eased(reached));
    MEMTRACE_RETURN_IF_ERROR(Offer(*milder));
    // A whole run of the milder one may have needed more than a hasty one did.
    if (found_ == 0) MEMTRACE_RETURN_IF_ERROR(Offer(*reached));
    return reached;
  }

  // Drops or weakens each remedy of a set that is enough, the dearest first, as far as the set stays so.
  absl::StatusOr<const Measurement*> Eased(const Measurement* enough) {
    for (auto ladder = ladders_.rbegin(); ladder != ladders_.rend(); ++ladder) {
      const Remedies& remedies = enough->fit.remedies;
      if (!IsOnOneCard(*ladder) || std::ranges::count(remedies, ladder->back()) == 0) continue;
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* without, Measure(WithoutKind(remedies, ladder->back().kind)));
      if (without == nullptr) continue;
      MEMTRACE_ASSIGN_OR_RETURN(enough, IsEnough(*without) ? without : Weakest(*ladder, *without, enough));
    }
    return enough;
  }

  // From the fewest cards that could hold the shards. `others` has the remedies that keep the results.
  absl::Status Shard(const Measurement& others) {
    vital_trials_left_ = std::max(vital_trials_left_, 2);
    std::int64_t floor = others.whole->floor();
    std::int64_t rest = others.whole->peak - floor;  // of the tensors, what more cards do not lower
    const Measurement* fewer = nullptr;
    for (const Ladder& ladder : ladders_) {
      const Remedy& remedy = ladder.back();
      const std::int64_t beside = others.fit.needs.value_or(0) - others.whole->peak - Fragmentation(others);
      const std::int64_t shard = floor * (100 - remedy.percent) / 100;
      if (IsOnOneCard(ladder) || !remedy.missing.empty() || shard + rest + beside > trials_.card().capacity) continue;
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure(With(others.fit.remedies, remedy), found_ == 0));
      if (with == nullptr) break;
      MEMTRACE_ASSIGN_OR_RETURN(with, Defragmented(with));
      // All further doublings together save no more than the last one did.
      if (fewer != nullptr && Shortfall(*with) > std::max<std::int64_t>(Shortfall(*fewer) / 2, 0)) break;
      fewer = with;
      // A framework may keep its shards in a wider type than the weights had.
      const std::int64_t kept = std::max(shard, with->whole->floor());
      floor = kept * 100 / std::max<std::int64_t>(100 - remedy.percent, 1);
      rest = with->whole->peak - kept;
      if (!IsEnough(*with)) continue;
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* milder, Measure(With(with->fit.remedies, ladder.front())));
      MEMTRACE_ASSIGN_OR_RETURN(with, Eased(milder != nullptr && IsEnough(*milder) ? milder : with));
      const int found_before = found_;
      MEMTRACE_RETURN_IF_ERROR(Offer(*with));
      if (found_ > found_before) break;
    }
    return absl::OkStatus();
  }

  // Each kind by itself, as far as there is time, and the smallest that was reached if nothing is enough.
  absl::Status ListTheRest() {
    if (found_ == 0 || HasKind(answer_.alternatives.front().remedies, RemedyKind::kSharding)) {
      MEMTRACE_RETURN_IF_ERROR(ListSmallest());
    }
    if (measured_.contains({Remedy()})) MEMTRACE_RETURN_IF_ERROR(List(measured_.at({Remedy()})));
    const bool ran_out_of_time = answer_.remedies_ran_out_of_time;
    for (const Ladder& ladder : ladders_) {
      const Remedy& strongest = ladder.back();
      if (strongest.kind == RemedyKind::kSharding || !Bears(strongest, *unchanged_.whole)) continue;
      if (!strongest.missing.empty()) answer_.untried.push_back(strongest);
      const auto is_its = [&](const Fit& each) {
        return each.remedies.size() == 1 && each.remedies[0].kind == strongest.kind;
      };
      if (!strongest.missing.empty() || std::ranges::any_of(answer_.alternatives, is_its) ||
          std::ranges::any_of(failed_, is_its))
        continue;
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* alone, Measure({strongest}));
      if (alone != nullptr && Helps(*alone, unchanged_)) MEMTRACE_RETURN_IF_ERROR(List(*alone));
    }
    answer_.remedies_ran_out_of_time = ran_out_of_time;  // These could not have been enough.
    std::ranges::stable_sort(failed_, {}, &Fit::needs);
    answer_.alternatives.insert(answer_.alternatives.end(), failed_.begin(), failed_.end());
    return absl::OkStatus();
  }

  absl::Status ListSmallest() {
    const Measurement* smallest = smallest_;
    if (smallest == nullptr || smallest->fit.remedies.empty()) return absl::OkStatus();
    // Expandable segments are worth naming if they save this share.
    const std::int64_t worthwhile = smallest->fit.needs.value_or(0) / 100;
    if (!smallest->whole->has_expandable_segments && Fragmentation(*smallest) > worthwhile) {
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement* with, Measure(With(smallest->fit.remedies, {})));
      if (with != nullptr && Shortfall(*with) + worthwhile < Shortfall(*smallest)) smallest = with;
    }
    return List(*smallest, /*is_vital=*/true);
  }

  // One that is not enough.
  absl::Status List(std::optional<Measurement> each, bool is_vital = false) {
    if (!each || IsListed(each->fit.remedies)) return absl::OkStatus();
    const Trial trial = TrialWith(each->fit.remedies);
    if (each->is_rough && !HasTime() && !is_vital) return absl::OkStatus();
    MEMTRACE_ASSIGN_OR_RETURN(each, Ask(trial, /*roughly=*/false));
    if (!each) return absl::OkStatus();
    if (IsEnough(*each)) return Offer(*each);
    each->fit.may_need_more = trials_.CameThrough(FinalTrialWith(trial.remedies)) == nullptr;
    failed_.push_back(each->fit);
    return absl::OkStatus();
  }

  Trials& trials_;
  const RemedyQuestion& question_;
  FitAnswer& answer_;
  const Measurement& unchanged_;
  std::vector<Ladder> ladders_;
  std::map<Remedies, std::optional<Measurement>> measured_;
  const Measurement* smallest_ = nullptr;
  std::vector<Fit> failed_;
  int found_ = 0;
  int found_faithful_ = 0;  // of those, the ones that leave the results as they are
  double began_;
  double latest_seconds_ = 0;
  int vital_trials_left_ = kTrialsInAnyCase;
  bool timed_out_ = false;
};

}  // namespace

absl::Status SearchForRemedies(Trials& trials, const RemedyQuestion& question, FitAnswer& answer) {
  return RemedySearch(trials, question, answer).Run();
}

}  // namespace memtrace
