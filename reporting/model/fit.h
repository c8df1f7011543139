// The answer of `memtrace fit`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/model/dry_run.h"
#include "reporting/model/remedy.h"
#include "reporting/model/report.h"

namespace memtrace {

// In the order of the exit statuses.
enum class FitVerdict : std::uint8_t { kFits, kDoesNotFit, kCannotTell };
inline constexpr std::array<std::string_view, 3> kFitVerdictNames = {"fits", "does_not_fit", "cannot_tell"};

// Whether a job fits, with one set of remedies.
struct Fit {
  std::vector<Remedy> remedies;
  FitVerdict verdict = FitVerdict::kCannotTell;
  std::optional<std::int64_t> value;  // for {}: the largest that fits, or else the one that was judged
  bool is_smallest = false;           // `value` is the smallest that fits instead
  std::optional<std::int64_t> needs;  // the smallest card, at `value`; absent if it is not known
  std::vector<std::string> cards;     // the known ones that will do, smallest first
  // The rest is for an alternative.
  AppliedChanges changes{};
  std::string card{};          // "4xh100", if the remedies change the number of cards
  bool is_enough = false;      // it fits, or would but for a doubt that has no bound
  bool may_need_more = false;  // only a hasty trial was made, which was not enough

  [[nodiscard]] bool fits() const { return verdict == FitVerdict::kFits; }
  [[nodiscard]] bool changes_results() const { return std::ranges::any_of(remedies, &Remedy::changes_results); }
};

// Why a run of the job gave no figure.
struct Obstacle {
  enum class Kind : std::uint8_t {
    kFailed,
    kRefused,
    kNoTensor,
    kIncomplete,
    kTimedOut,
    kValueIsUnused,
    kNoCardWillDo,
    kMachineFull
  };

  Kind kind = Kind::kFailed;
  std::optional<std::int64_t> value;  // for {}
  int status = 0;
  int signal = 0;
  std::string output;  // the end of what a job that failed had printed
  DryRun run;          // how far it got
  MachineFull full;

  // memtrace ended the run, which so says nothing about the job.
  [[nodiscard]] bool is_ours() const { return kind == Kind::kTimedOut || kind == Kind::kMachineFull; }
};

// Where a job that does not fit runs out of memory.
struct Overflow {
  std::int64_t step = 0;  // 0 if the job takes none
  std::string phase;
  std::optional<Site> site;
  bool is_forecast = false;                  // `site` is then the loop that grows
  std::optional<Estimate::Kind> estimate{};  // what had no room, unless it was a tensor
  std::optional<std::int64_t> rank{};        // in a job of several
};

struct FitAnswer {
  PretendCard card;
  Fit fit;
  std::vector<Fit> alternatives;
  std::vector<Remedy> untried;  // for want of a package
  bool remedies_ran_out_of_time = false;
  // These three are of the run that showed the most of the job: at `fit.value`, and on a larger card if it does not
  // fit.
  DryRun run;
  std::shared_ptr<const Report> report;  // null if nothing was traced
  std::vector<CardNeeds> by_card;
  std::optional<Overflow> overflow;
  std::optional<Obstacle> obstacle;  // to the verdict, or with one, to the rest of the answer
  bool other_architectures_untried = false;
  std::vector<DivertedFile> diverted;
  HostNeeds host;
};

// `answer.by_card`, in which no card needs more than the job does, and the fullest needs just that. An allocator
// reserves more where it has room, and a forecast adds to what was seen.
inline std::vector<CardNeeds> CardsOf(const FitAnswer& answer) {
  std::vector<CardNeeds> cards = answer.by_card;
  if (cards.empty() || !answer.fit.needs) return cards;
  const std::int64_t most = std::ranges::max(cards, {}, &CardNeeds::needs).needs;
  for (CardNeeds& card : cards)
    card.needs = card.needs == most ? *answer.fit.needs : std::min(card.needs, *answer.fit.needs);
  return cards;
}

// The card with the highest peak, or null if the job used none.
inline const DeviceUsage* BusiestCard(const Report& report) {
  const DeviceUsage* busiest = nullptr;
  for (const DeviceUsage& usage : report.devices) {
    if (usage.device == format::kCpuDevice || usage.allocations == 0) continue;
    if (busiest == nullptr || usage.peak.bytes > busiest->peak.bytes) busiest = &usage;
  }
  return busiest;
}

// Of parameters, gradients and optimizer state, which no batch size lowers.
inline std::int64_t FloorOf(const CategoryBytes& bytes) {
  const auto of = [&](Category category) { return bytes[static_cast<std::size_t>(category)]; };
  return of(Category::kParameters) + of(Category::kGradients) + of(Category::kOptimizer);
}

// The most that each of those three takes, in the process and on the card where they come to the most.
inline CategoryBytes ModelState(const Report& report) {
  CategoryBytes most{};
  for (const ProcessReport& process : report.processes) {
    for (const DeviceUsage& usage : process.devices) {
      if (usage.device != format::kCpuDevice && FloorOf(usage.category_peaks) > FloorOf(most))
        most = usage.category_peaks;
    }
  }
  return most;
}

// Whether a job leaves less than a tenth of its card free, or was asked to fill it.
inline bool IsTight(const Fit& fit, const DryRun& run, const PretendCard& card) {
  if (fit.value && !fit.is_smallest) return true;
  return fit.needs && *fit.needs + BoundOf(run.doubts) > card.profile.capacity / 10 * 9;
}

// Those about the busiest card.
inline std::vector<Finding> FindingsOnCard(const FitAnswer& answer) {
  const DeviceUsage* card = answer.report != nullptr ? BusiestCard(*answer.report) : nullptr;
  if (card == nullptr) return {};
  std::vector<Finding> findings = answer.report->findings;
  std::erase_if(findings, [&](const Finding& finding) { return finding.device != card->name; });
  return findings;
}

// The version that the job ran on. Empty if it is not known.
inline std::string TorchOf(const FitAnswer& answer) {
  return answer.report != nullptr && !answer.report->processes.empty() ? answer.report->processes[0].info.torch : "";
}

}  // namespace memtrace
