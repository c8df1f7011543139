#include "reporting/fit/search.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "reporting/fit/card_profiles.h"
#include "reporting/fit/engine_search.h"
#include "reporting/fit/largest_value.h"
#include "reporting/fit/remedies.h"
#include "reporting/fit/remedy_choice.h"
#include "reporting/fit/remedy_search.h"
#include "reporting/fit/smallest_value.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

// Where a trial cannot be replayed, each halving of the range costs a run. The search ends within this share.
constexpr std::int64_t kPrecision = 100;
constexpr std::size_t kMostOtherArchitectures = 2;
// PyTorch gives cuBLAS a workspace of 8 or 32 MiB by the architecture, once for forward and once for backward.
constexpr std::int64_t kWorkspaceDifference = std::int64_t{64} << 20;

bool AllHaveBounds(const std::vector<Doubt>& doubts) {
  return std::ranges::all_of(doubts, [](const Doubt& doubt) { return doubt.bytes.has_value(); });
}

std::int64_t Tensors(const TrialResult& result) { return result.peak + result.growth(); }

class Search {
 public:
  Search(TrialRunner& runner, const FitQuestion& question)
      : trials_(runner, question.card.profile, question.known),
        capacity_(question.card.profile.capacity),
        has_placeholder_(question.has_placeholder && !question.seeks_smallest),
        question_(question),
        answer_{.card = question.card} {}

  absl::Status FindVerdict() {
    if (question_.seeks_smallest) return JudgeSmallest();
    if (!has_placeholder_) return Judge(std::nullopt);
    // Batch normalisation refuses a batch of one.
    MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* one, trials_.Run({1, capacity_, {}, Effort::kBrief}));
    if (ValueIsContext(*one)) {
      MEMTRACE_ASSIGN_OR_RETURN(const std::int64_t context, LongestContext(trials_, one->run.engine->longest_context));
      return Judge(context);
    }
    first_ = one->obstacle && one->obstacle->kind == Obstacle::Kind::kFailed ? 2 : 1;
    MEMTRACE_ASSIGN_OR_RETURN(std::int64_t value, Largest({}, Effort::kBrief, {.seeds = {first_}}));
    MEMTRACE_RETURN_IF_ERROR(Judge(value));
    if (answer_.fit.fits() || value == first_ || !AllHaveBounds(answer_.run.doubts)) return absl::OkStatus();
    // The whole job has a larger peak than the brief runs saw, or other made-up values do.
    MEMTRACE_ASSIGN_OR_RETURN(value, Largest({}, Effort::kWhole, {{first_}, value, made_up_bound_}));
    return Judge(value);
  }

  absl::Status Refine(const FitListener& on_news) {
    Fit& fit = answer_.fit;
    if (answer_.obstacle || (answer_.host.offloaded() > 0 && !answer_.overflow)) return absl::OkStatus();
    if (answer_.run.only_serves()) return absl::OkStatus();
    if (answer_.overflow && !answer_.overflow->is_forecast) {
      // Even a run that fails later on shows more than the one that ran out of memory.
      MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* roomy, trials_.Run({fit.value, kLargestCapacity}));
      if (roomy->report != nullptr && BusiestCard(*roomy->report) != nullptr) Show(*roomy);
    }
    MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* whole, Whole({fit.value}));
    MEMTRACE_RETURN_IF_ERROR(FindNeeds(*whole, fit));
    MEMTRACE_RETURN_IF_ERROR(ListCards(*whole, whole->trial, fit, kMostOtherArchitectures));
    if (on_news) on_news(answer_);
    if (!question_.tries_remedies || !fit.needs || !IsTight(fit, answer_.run, answer_.card)) return absl::OkStatus();
    const bool is_bounded = AllHaveBounds(Sized(answer_.run.doubts));
    const Measurement unchanged{fit, whole, BoundOf(answer_.run.doubts)};
    if (*fit.needs + unchanged.margin <= capacity_) {
      return is_bounded && !whole->has_expandable_segments ? TryExpandableSegments() : absl::OkStatus();
    }
    const auto measure = [&](const Trial& like, bool roughly) { return JudgeWith(like, roughly); };
    const auto on_found = [&] {
      if (on_news) on_news(answer_);
    };
    return SearchForRemedies(trials_, {unchanged, measure, on_found, question_.remedy_seconds}, answer_);
  }

  // An Aborted status becomes the answer's obstacle.
  absl::Status Absorb(absl::Status status, bool has_verdict) {
    if (!absl::IsAborted(status)) return status;
    answer_.obstacle = trials_.obstacle();
    if (has_verdict) return absl::OkStatus();
    answer_.fit.verdict = FitVerdict::kCannotTell;
    if (answer_.report == nullptr) answer_.run = answer_.obstacle->run;
    return absl::OkStatus();
  }

  [[nodiscard]] const FitAnswer& answer() const { return answer_; }

 private:
  // Without those that only more trials could give a size.
  static std::vector<Doubt> Sized(std::vector<Doubt> doubts) {
    std::erase_if(doubts, [](const Doubt& doubt) { return doubt.is_about_made_up_values() && !doubt.bytes; });
    return doubts;
  }

  absl::StatusOr<std::int64_t> Largest(std::vector<Remedy> remedies, Effort effort, ValueRange range) {
    return LargestValue(trials_, {.capacity = capacity_, .remedies = std::move(remedies), .effort = effort},
                        std::move(range));
  }

  absl::Status JudgeSmallest() {
    RisingRange range{.cards = question_.card.count};
    for (const Effort effort : {Effort::kBrief, Effort::kWhole}) {
      MEMTRACE_ASSIGN_OR_RETURN(const Smallest found,
                                SmallestValue(trials_, {.capacity = capacity_, .effort = effort}, range));
      MEMTRACE_RETURN_IF_ERROR(Judge(found.value));
      if (!found.fits || answer_.fit.fits() || !AllHaveBounds(answer_.run.doubts)) break;
      // The whole job has a larger peak than the brief runs saw, or other made-up values do.
      range = {found.value, range.cards, made_up_bound_};
    }
    return absl::OkStatus();
  }

  void Show(const TrialResult& result) {
    answer_.run = result.run;
    answer_.report = result.report;
    answer_.by_card = result.by_card;
    answer_.host = result.host;
    answer_.diverted = result.diverted;
  }

  // The trial that shows all of the job: on the chosen card if it comes through, or else on the largest.
  absl::StatusOr<const TrialResult*> Whole(Trial trial) {
    for (const std::int64_t capacity : {capacity_, kLargestCapacity}) {
      trial.capacity = capacity;
      MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* result, trials_.Require(trial));
      if (result->came_through()) return result;
    }
    return trials_.GiveUp({.kind = Obstacle::Kind::kNoCardWillDo, .value = trial.value});
  }

  // Other made-up values are tried only on the unchanged job, which needs the most.
  [[nodiscard]] std::vector<Doubt> DoubtsOf(const TrialResult& whole) const {
    if (whole.trial.remedies.empty()) return answer_.run.doubts;
    std::vector<Doubt> doubts = whole.run.doubts;
    std::erase_if(doubts, std::mem_fn(&Doubt::is_about_made_up_values));
    std::ranges::copy_if(answer_.run.doubts, std::back_inserter(doubts), &Doubt::is_about_made_up_values);
    return doubts;
  }

  absl::Status Judge(std::optional<std::int64_t> value) {
    answer_ = {.card = question_.CardAt(value), .fit = {.value = value, .is_smallest = question_.seeks_smallest}};
    Fit& fit = answer_.fit;
    MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* result, trials_.Require({value, capacity_}));
    Show(*result);
    answer_.overflow = result->overflow;
    if (result->overflow) {
      fit.verdict = FitVerdict::kDoesNotFit;
      return absl::OkStatus();
    }
    if (result->run.only_serves()) {
      fit.verdict = EngineVerdict(*result);
      return absl::OkStatus();
    }
    if (AllHaveBounds(Sized(result->run.doubts))) MEMTRACE_RETURN_IF_ERROR(TryOtherValues(*result));
    // What it needs at most may settle it, where finding the least would take many runs.
    const bool is_roomy = result->used + result->growth() + BoundOf(answer_.run.doubts) <= capacity_;
    const bool is_quick = !result->run.hints.size_matters && trials_.Replay(result->trial) != nullptr;
    if (!is_roomy || is_quick) MEMTRACE_RETURN_IF_ERROR(FindNeeds(*result, fit));
    fit.verdict = VerdictFor(fit.needs.value_or(result->used + result->growth()), *result);
    if (const std::optional<ForecastGrowth>& growth = result->run.growth;
        growth && !fit.fits() && !result->host.overflows()) {
      const std::int64_t spare = capacity_ - (fit.needs.value_or(result->used + growth->bytes) - growth->bytes);
      const double steps = static_cast<double>(spare) / std::max(growth->step_bytes, 1e-3);
      if (growth->is_open || fit.verdict == FitVerdict::kDoesNotFit) {
        answer_.overflow = {growth->step + std::llround(steps), "", growth->site, /*is_forecast=*/true};
      }
    }
    return absl::OkStatus();
  }

  [[nodiscard]] FitVerdict VerdictFor(std::int64_t needs, const TrialResult& whole) const {
    if (whole.host.overflows()) return FitVerdict::kDoesNotFit;
    if (whole.run.growth && whole.run.growth->is_open) {
      return whole.run.stop == DryRun::Stop::kEndless ? FitVerdict::kDoesNotFit : FitVerdict::kCannotTell;
    }
    if (needs > capacity_) return FitVerdict::kDoesNotFit;
    if (whole.host.may_overflow()) return FitVerdict::kCannotTell;
    const std::vector<Doubt> doubts = DoubtsOf(whole);
    return AllHaveBounds(doubts) && needs + BoundOf(doubts) <= capacity_ ? FitVerdict::kFits : FitVerdict::kCannotTell;
  }

  // Replaces the doubts about made-up values by what the job needs with other ones.
  absl::Status TryOtherValues(const TrialResult& usual) {
    made_up_bound_ = 0;
    if (usual.run.reads.empty()) return absl::OkStatus();
    const std::int64_t negligible = std::max(usual.peak / 200, std::int64_t{1} << 20);
    const std::int64_t roomy = usual.host.offloaded() > 0 ? capacity_ : kLargestCapacity;
    const TrialResult* worst = &usual;
    bool has_bound = true;
    for (const MadeUp range : {MadeUp::kLow, MadeUp::kHigh, MadeUp::kHuge}) {
      if (range == MadeUp::kHuge && worst->trial.made_up != MadeUp::kHigh) break;
      MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* other,
                                trials_.Run({usual.trial.value, roomy, {}, EffortBeside(usual), range}));
      // A job that fails on such values, as by an assertion about its loss, cannot have them in a real run.
      if (other->obstacle && other->obstacle->is_ours()) return trials_.GiveUp(*other->obstacle);
      if (!other->overflow && Tensors(*other) <= Tensors(*worst) + negligible) continue;
      worst = other;
      has_bound = !other->overflow && range != MadeUp::kHuge;
      if (!has_bound) break;
    }
    std::vector<Doubt>& doubts = answer_.run.doubts;
    Doubt doubt{.kind = Doubt::Kind::kValue, .site = worst->run.read_before_peak.value_or(usual.run.reads.front())};
    for (const Doubt& listed : doubts) {
      if (listed.is_about_made_up_values() && listed.site.Label() == doubt.site.Label()) doubt = listed;
    }
    std::erase_if(doubts, std::mem_fn(&Doubt::is_about_made_up_values));
    answer_.run.reads.clear();
    if (worst == &usual) return absl::OkStatus();
    if (has_bound) doubt.bytes = made_up_bound_ = Tensors(*worst) - Tensors(usual);
    doubts.insert(std::ranges::upper_bound(doubts, doubt.kind, {}, &Doubt::kind), doubt);
    return absl::OkStatus();
  }

  absl::Status FindNeeds(const TrialResult& whole, Fit& fit) {
    if (whole.host.offloaded() > 0) fit.needs = whole.used + whole.growth();
    if (fit.needs || (whole.run.growth && whole.run.growth->is_open)) return absl::OkStatus();
    const Replayed* replayed = trials_.Replay(whole.trial);
    if (replayed != nullptr && replayed->fits[0] == (whole.trial.capacity == capacity_)) {
      fit.needs = replayed->needs + whole.growth();
      return absl::OkStatus();
    }
    std::int64_t fails = whole.peak + trials_.card().context - 1;
    if (whole.trial.capacity != capacity_) fails = std::max(fails, capacity_);
    std::int64_t fits = std::max(whole.used, fails + 1);
    while (fits - fails > fits / kPrecision) {
      Trial smaller = whole.trial;
      smaller.capacity = (fails + fits) / 2;
      // A job that looks at the card may refuse a small one in its own way.
      MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* result, trials_.Run(smaller));
      if (result->obstacle && result->obstacle->is_ours()) return trials_.GiveUp(*result->obstacle);
      (result->came_through() && result->host.offloaded() == 0 ? fits : fails) = smaller.capacity;
    }
    fit.needs = fits + whole.growth();
    return absl::OkStatus();
  }

  // Up to `more_runs` cards of other architectures are tried, where a job's requests depend on that.
  absl::Status ListCards(const TrialResult& whole, const Trial& like, Fit& fit, std::size_t more_runs) {
    const std::vector<Doubt> doubts = Sized(DoubtsOf(whole));
    if (!fit.needs || !AllHaveBounds(fit.verdict == FitVerdict::kCannotTell ? DoubtsOf(whole) : doubts)) {
      return absl::OkStatus();
    }
    if (answer_.fit.fits() && (IsSlow(whole) || whole.run.ranks > 1)) more_runs = 0;
    const Replayed* replayed = trials_.Replay(like);
    std::map<std::int64_t, const TrialResult*> by_architecture;
    for (std::size_t i = 0; i < trials_.known().size(); ++i) {
      const CardProfile& card = trials_.known()[i];
      if (!CanRunOn(card, fit.remedies)) continue;
      const bool is_other = card.architecture != trials_.card().architecture;
      const std::int64_t spare = trials_.Equivalent(card) - *fit.needs - BoundOf(doubts);
      if (spare < (is_other ? kWorkspaceDifference : 0) || (replayed != nullptr && !replayed->fits[i + 1])) continue;
      if (is_other && whole.run.hints.architecture_matters) {
        if (!by_architecture.contains(card.architecture) && by_architecture.size() < more_runs) {
          Trial trial{fit.value, card.capacity, fit.remedies, Effort::kWhole, MadeUp::kUsual, card.name};
          if (IsSlow(whole)) trial.steps = TellingSteps(whole);
          MEMTRACE_ASSIGN_OR_RETURN(by_architecture[card.architecture], trials_.Run(trial));
        }
        const auto tried = by_architecture.find(card.architecture);
        answer_.other_architectures_untried |= tried == by_architecture.end() && fit.remedies.empty();
        if (tried == by_architecture.end() || !tried->second->came_through() ||
            tried->second->used + tried->second->growth() + BoundOf(doubts) > card.capacity) {
          continue;
        }
      }
      fit.cards.push_back(card.name);
    }
    return absl::OkStatus();
  }

  // For a job that only just fits, or whose largest value is sought.
  absl::Status TryExpandableSegments() {
    const std::vector<Remedy> remedies = {{.kind = RemedyKind::kExpandableSegments}};
    std::optional<std::int64_t> value = answer_.fit.value;
    ValueRange range{.seeds = {first_}, .margin = made_up_bound_};
    if (value > first_) range.seeds.push_back(value.value_or(0));
    Fit fit;
    for (const Effort effort : {Effort::kBrief, Effort::kWhole}) {
      if (has_placeholder_) {
        MEMTRACE_ASSIGN_OR_RETURN(value, Largest(remedies, effort, range));
      }
      MEMTRACE_ASSIGN_OR_RETURN(const Measurement measured, JudgeWith({value, capacity_, remedies}, /*roughly=*/false));
      fit = measured.fit;
      if (fit.fits() || value <= first_) break;
      range.fails = value.value_or(0);
    }
    answer_.alternatives.push_back(std::move(fit));
    return absl::OkStatus();
  }

  absl::StatusOr<Measurement> JudgeWith(const Trial& like, bool roughly) {
    Measurement measured{{.remedies = like.remedies, .value = like.value, .is_smallest = question_.seeks_smallest}};
    Fit& fit = measured.fit;
    const TrialResult*& whole = measured.whole;
    if (roughly && trials_.Replay(like) == nullptr) {
      Trial roomy = like;
      roomy.capacity = kLargestCapacity;
      MEMTRACE_ASSIGN_OR_RETURN(whole, trials_.Require(roomy));
      if (!whole->came_through()) return trials_.GiveUp({.kind = Obstacle::Kind::kNoCardWillDo});
    }
    if (const Replayed* replayed = trials_.Replay(like)) {
      whole = trials_.CameThrough(like);
      fit.needs = replayed->needs + whole->growth();
    } else if (roughly) {
      fit.needs = whole->used + whole->growth();
      measured.is_rough = true;
    } else {
      MEMTRACE_ASSIGN_OR_RETURN(whole, Whole(like));
      MEMTRACE_RETURN_IF_ERROR(FindNeeds(*whole, fit));
    }
    // The verdict did not need other made-up values if a request failed, but a promise that a remedy fits does.
    if (answer_.overflow && fit.needs && *fit.needs <= capacity_) {
      MEMTRACE_ASSIGN_OR_RETURN(const TrialResult* unchanged, Whole({answer_.fit.value}));
      MEMTRACE_RETURN_IF_ERROR(TryOtherValues(*unchanged));
    }
    measured.margin = BoundOf(DoubtsOf(*whole));
    fit.verdict = VerdictFor(fit.needs.value_or(capacity_), *whole);
    fit.is_enough = fit.needs && *fit.needs + measured.margin <= capacity_ && fit.verdict != FitVerdict::kDoesNotFit;
    fit.changes = whole->changes;
    fit.card = WithRemedies(answer_.card, like.remedies).name;
    MEMTRACE_RETURN_IF_ERROR(ListCards(*whole, like, fit, 0));
    return measured;
  }

  Trials trials_;
  std::int64_t capacity_;
  bool has_placeholder_;  // whose largest value is sought
  const FitQuestion& question_;
  std::int64_t first_ = 1;          // the smallest value that the job takes
  std::int64_t made_up_bound_ = 0;  // how much more other made-up values needed
  FitAnswer answer_;
};

}  // namespace

PretendCard FitQuestion::CardAt(std::optional<std::int64_t> value) const {
  return counts_cards ? Several(card, value.value_or(1)) : card;
}

absl::StatusOr<FitAnswer> SearchForFit(TrialRunner& runner, const FitQuestion& question, const FitListener& on_verdict,
                                       const FitListener& on_news) {
  Search search(runner, question);
  MEMTRACE_RETURN_IF_ERROR(search.Absorb(search.FindVerdict(), /*has_verdict=*/false));
  on_verdict(search.answer());
  MEMTRACE_RETURN_IF_ERROR(search.Absorb(search.Refine(on_news), /*has_verdict=*/true));
  return search.answer();
}

}  // namespace memtrace
