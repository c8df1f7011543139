#include "reporting/wording/fit.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"
#include "reporting/wording/engine.h"
#include "reporting/wording/estimates.h"
#include "reporting/wording/host.h"

namespace memtrace {
namespace {

std::string ObstacleWords(const Obstacle& obstacle) {
  const std::string with = obstacle.value ? absl::StrCat(" with {} = ", *obstacle.value) : "";
  switch (obstacle.kind) {
    case Obstacle::Kind::kFailed: {
      const std::string how = obstacle.signal != 0   ? absl::StrCat(" by signal ", obstacle.signal)
                              : obstacle.status != 0 ? absl::StrCat(" with status ", obstacle.status)
                                                     : "";
      return absl::StrCat("the job failed", how, with, ", and not for a full card");
    }
    case Obstacle::Kind::kRefused:
      return Sentence(obstacle.run.refusal.value_or(Refusal()));
    case Obstacle::Kind::kNoTensor:
      return "the job put no tensor on the card" + with;
    case Obstacle::Kind::kIncomplete:
      return "the job's trace is incomplete" + with;
    case Obstacle::Kind::kTimedOut:
      return absl::StrCat("the time ran out", with,
                          obstacle.run.hints.uses_card ? ", at " + ProgressWords(obstacle.run)
                          : obstacle.run.card.empty()  ? ""
                                                       : ", before the job had used the card");
    case Obstacle::Kind::kValueIsUnused:
      return absl::StrCat("the job still fits", with,
                          ", and needs no more than with far smaller values. Is the value used, and is there enough "
                          "data for a larger one");
    case Obstacle::Kind::kNoCardWillDo:
      return "it runs out of memory on a card of any size";
    case Obstacle::Kind::kMachineFull:
      return MachineFullWords(obstacle.full) + (with.empty() ? "" : "," + with);
  }
  return "";
}

std::string OverflowWords(const Overflow& overflow, const DryRun& run) {
  if (run.engine && run.engine->lacks_memory()) return OutcomeWords(*run.engine);
  const std::string site = overflow.site ? overflow.site->Label() : "";
  if (overflow.is_forecast && run.growth) {
    return absl::StrCat("each step of the loop at ", site, " leaves ",
                        FormatBytes(static_cast<std::int64_t>(run.growth->step_bytes)),
                        " more on the card, which is full at about step ", FormatCount(overflow.step));
  }
  const bool in_step = overflow.phase == "training" || overflow.phase == "inference";
  // A leap can end well after the step at which a job began to need more.
  const std::string when = overflow.step > 0 && run.hints.leapt ? " by step " + FormatCount(overflow.step)
                           : overflow.step == 0                 ? ""
                           : in_step                            ? " in step " + FormatCount(overflow.step)
                                                                : " after step " + FormatCount(overflow.step - 1);
  return absl::StrCat(
      overflow.rank ? absl::StrCat("rank ", *overflow.rank) : "it", " runs out of memory", when,
      site.empty() ? "" : ", at " + site,
      overflow.estimate ? ", with no room for the estimate of " + EstimateWords(*overflow.estimate) : "");
}

// The first doubt without a bound, or else the one with the largest. Other made-up values are tried only where nothing
// else lacks a bound, so a doubt about them gives way to what kept them from being tried.
const Doubt* WeightiestDoubt(const DryRun& run) {
  const auto weight = [](const Doubt& doubt) {
    return std::pair(doubt.bytes.value_or(INT64_MAX), !doubt.is_about_made_up_values());
  };
  return run.doubts.empty() ? nullptr : &*std::ranges::max_element(run.doubts, {}, weight);
}

std::string WhyUnknown(const FitAnswer& answer) {
  if (answer.obstacle) return ObstacleWords(*answer.obstacle);
  if (answer.overflow) return OverflowWords(*answer.overflow, answer.run) + ", and the loop's end is not known";
  if (answer.host.may_overflow()) return HostOverflowWords(answer.host);
  if (answer.run.only_serves() && !answer.run.engine->is_ready()) return OutcomeWords(*answer.run.engine);
  const Doubt* doubt = WeightiestDoubt(answer.run);
  if (doubt != nullptr && doubt->kind == Doubt::Kind::kNoStep) return "the job took no training step";
  if (doubt != nullptr && doubt->kind == Doubt::Kind::kTooLong)
    return "what was seen fits, but the job's end was not reached";
  const std::string spare =
      answer.fit.needs ? ", with " + FormatBytes(answer.card.profile.capacity - *answer.fit.needs) + " to spare" : "";
  return absl::StrCat("what was seen fits", spare, ", but ",
                      doubt != nullptr && !doubt->bytes
                          ? "the doubt at " + doubt->site.Label() + " has no bound"
                          : "the doubts could add " + FormatBytes(BoundOf(answer.run.doubts)));
}

}  // namespace

std::string VerdictSentence(const FitAnswer& answer) {
  const Fit& fit = answer.fit;
  const PretendCard& card = answer.card;
  const bool offloads = answer.host.offloaded() > 0;
  std::string where =
      absl::StrCat(card.name, " (", FormatBytes(card.profile.capacity), card.count > 1 ? " each)" : ")");
  if (offloads) absl::StrAppend(&where, fit.fits() ? " only" : "", " by offloading ", OffloadedWords(answer.host));
  switch (fit.verdict) {
    case FitVerdict::kFits:
      return absl::StrCat(
          "Fits on ", where,
          fit.value ? absl::StrCat(fit.is_smallest ? " from {} = " : " up to {} = ", *fit.value) : "",
          answer.run.stop == DryRun::Stop::kAsked ? " for its first " + Counted(answer.run.steps.value_or(0), "step")
                                                  : "",
          answer.run.only_serves() ? ": " + OutcomeWords(*answer.run.engine) : "",
          fit.needs && !offloads ? ", with " + FormatBytes(card.profile.capacity - *fit.needs) + " to spare." : ".");
    case FitVerdict::kDoesNotFit:
      return absl::StrCat(
          "Does not fit on ", where, fit.value ? absl::StrCat(", even with {} = ", *fit.value) : "", ": ",
          !answer.overflow && answer.host.overflows() ? HostOverflowWords(answer.host)
                                                      : OverflowWords(answer.overflow.value_or(Overflow()), answer.run),
          ".");
    case FitVerdict::kCannotTell:
      break;
  }
  const bool asks = answer.obstacle && answer.obstacle->kind == Obstacle::Kind::kValueIsUnused;
  return absl::StrCat("Cannot tell whether it fits on ", where,
                      fit.value && !answer.obstacle ? absl::StrCat(" with {} = ", *fit.value) : "", ": ",
                      WhyUnknown(answer), asks ? "?" : ".");
}

std::string SettlingSentence(const FitAnswer& answer) {
  if (std::string advice = EngineAdvice(answer); !advice.empty()) return advice;
  if (answer.fit.verdict == FitVerdict::kDoesNotFit && answer.fit.value) {
    return answer.fit.is_smallest ? "No larger value was tried, as it would save too little or need more cards."
                                  : "If a larger value needs less, as more cards do, ask with --smallest.";
  }
  if (answer.fit.verdict != FitVerdict::kCannotTell) return "";
  if (answer.obstacle && answer.obstacle->kind == Obstacle::Kind::kTimedOut) {
    return "Give it longer with --timeout, or ask about its start with --steps.";
  }
  if (answer.obstacle && answer.obstacle->kind == Obstacle::Kind::kMachineFull) return kMachineFullAdvice;
  if (!answer.obstacle && answer.host.may_overflow()) return "--steps all would settle it.";
  const Doubt* doubt = WeightiestDoubt(answer.run);
  if (doubt == nullptr || (answer.obstacle && !answer.fit.needs)) return "";
  if (doubt->bytes) return "A card with that much more room, or a smaller batch, would settle it.";
  switch (doubt->kind) {
    case Doubt::Kind::kNoStep:
      return "Give the job data for a few batches, and no checkpoint that says it has finished.";
    case Doubt::Kind::kGrowing:
      return "--steps with the number of steps that the job will take would settle it.";
    case Doubt::Kind::kTooLong:
    case Doubt::Kind::kVarying:
    case Doubt::Kind::kSkipped:
      return "--steps all would settle it, and so would a shorter job that has the largest batch and all its stages.";
    case Doubt::Kind::kSize:
    case Doubt::Kind::kValue:
    case Doubt::Kind::kBlindRead:
      return "Put the largest value that a real run could have into that line, and ask again.";
    default:
      return "A short run on the real card, under `memtrace run`, would settle it.";
  }
}

std::string NeedsSentence(const FitAnswer& answer) {
  const Fit& fit = answer.fit;
  if (answer.host.offloaded() > 0 && !answer.overflow) {
    return "Each call of the model copies those weights to the card again, which is slow. More cards, a larger one or "
           "quantised weights would keep them there.";
  }
  if (!fit.needs) {
    const bool is_told = !answer.obstacle || fit.verdict == FitVerdict::kCannotTell;
    return is_told ? ""
                   : absl::StrCat("What it needs is not known: on another card ", ObstacleWords(*answer.obstacle), ".");
  }
  const std::int64_t short_by = *fit.needs - answer.card.profile.capacity;
  const bool is_bounded =
      std::ranges::all_of(answer.run.doubts, [](const Doubt& each) { return each.bytes.has_value(); });
  const std::string cards = !fit.cards.empty() ? ": " + absl::StrJoin(fit.cards, ", ") + "."
                            : answer.other_architectures_untried || answer.obstacle || !is_bounded
                                ? "."
                                : ". None of the known cards has that.";
  return absl::StrCat(short_by > 0 ? "It is " + FormatBytes(short_by) + " short. " : "",
                      fit.value ? absl::StrCat("With ", *fit.value, " it") : "It",
                      is_bounded || short_by > 0 ? " needs a card of " : " needs a card of at least ",
                      FormatBytes(*fit.needs), ", context included", cards,
                      answer.other_architectures_untried
                          ? " Other cards may do, but they run other kernels, so ask about each by its name."
                          : "");
}

std::string ProgressWords(const DryRun& run) {
  if (run.hints.phase.empty() || run.hints.phase == "start") return "start-up";
  return absl::StrCat("step ", FormatCount(run.steps.value_or(0)), ", ", run.hints.phase);
}

}  // namespace memtrace
