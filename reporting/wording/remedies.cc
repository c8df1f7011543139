#include "reporting/wording/remedies.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/util/text.h"
#include "reporting/wording/findings.h"

namespace memtrace {
namespace {

constexpr const char* kExpandableSetting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
constexpr std::array kRemedyWords = {
    "expandable segments", "accumulation", "checkpointing",      "a fused optimizer", "a chunked loss",
    "a leaner evaluation", "bfloat16",     "an 8-bit optimizer", "sharding"};
constexpr std::array kCaveatWords = {"after backward, the loop's variables are those of the last part",
                                     "the results take the host's memory instead",
                                     "state_dict() then gives each rank its shards",
                                     "batch normalisation's statistics differ",
                                     "the loss may depend on the whole batch",
                                     "training mode turns dropout on",
                                     "lower precision",
                                     "the batch grows with the cards",
                                     "each rank needs data of its own"};

// "a, b and c".
std::string AndList(std::vector<std::string> items) {
  if (items.size() < 2) return absl::StrJoin(items, "");
  const std::string last = items.back();
  items.pop_back();
  return absl::StrCat(absl::StrJoin(items, ", "), " and ", last);
}

// "a=1, b=2 in Trainer at train.py:9", or flags.
std::vector<std::string> SettingLines(const std::vector<Remedy>& remedies) {
  std::vector<JobSetting> groups;
  for (const Remedy& remedy : remedies) {
    for (const JobSetting& setting : remedy.settings) {
      const auto group = std::ranges::find(groups, setting.where, &JobSetting::where);
      if (group == groups.end()) {
        groups.push_back(setting);
      } else {
        absl::StrAppend(&group->typed, setting.where.empty() ? " " : ", ", setting.typed);
      }
    }
  }
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const JobSetting& group : groups) {
    lines.push_back(absl::StrCat(group.typed, group.where.empty() ? "" : "  # in ", group.where,
                                 group.site.empty() ? "" : " at ", group.site));
  }
  return lines;
}

std::string NeedsWords(const Fit& fit) {
  return absl::StrCat(fit.may_need_more ? "at least " : "", FormatBytes(fit.needs.value_or(0)));
}

// The remedy that does what the finding proposes.
std::optional<RemedyKind> RemedyOf(Cause cause) {
  switch (cause) {
    case Cause::kActivationCheckpointing:
      return RemedyKind::kActivationCheckpointing;
    case Cause::kOptimizerTemporaries:
      return RemedyKind::kFusedOptimizer;
    case Cause::kLogitsAndLoss:
      return RemedyKind::kChunkedLoss;
    case Cause::kGatheredResults:
    case Cause::kNoGrad:
      return RemedyKind::kEvaluation;
    default:
      return std::nullopt;
  }
}

}  // namespace

bool WantsRemedies(const FitAnswer& answer) {
  return answer.fit.verdict == FitVerdict::kDoesNotFit || IsTight(answer.fit, answer.run, answer.card);
}

std::string BreakdownSentence(const FitAnswer& answer) {
  const CategoryBytes state = answer.report != nullptr ? ModelState(*answer.report) : CategoryBytes();
  if (answer.fit.fits() || !answer.fit.needs || !WantsRemedies(answer) || FloorOf(state) == 0) return "";
  std::vector<std::string> parts;
  for (const Category category : {Category::kParameters, Category::kGradients, Category::kOptimizer}) {
    const std::int64_t bytes = state[static_cast<std::size_t>(category)];
    const std::string name = category == Category::kOptimizer ? "optimizer state" : NameIn(kCategoryNames, category);
    if (bytes > 0) parts.push_back(absl::StrCat(name, " ", FormatBytes(bytes)));
  }
  const Holding& peak = BusiestCard(*answer.report)->peak;
  const std::int64_t activations = peak.categories[static_cast<std::size_t>(Category::kActivations)];
  const std::int64_t others = peak.bytes - FloorOf(peak.categories) - activations;
  return absl::StrCat("No batch size lowers ", FormatBytes(FloorOf(state)), " of that: ", AndList(parts),
                      ". At the peak, activations take ", FormatBytes(activations), " and other tensors ",
                      FormatBytes(others), ".");
}

std::string RemedyNames(const std::vector<Remedy>& remedies) {
  std::vector<std::string> names;
  names.reserve(remedies.size());
  for (const Remedy& remedy : remedies) {
    names.push_back(NameIn(kRemedyWords, remedy.kind));
    if (remedy.cards > 0) absl::StrAppend(&names.back(), " over ", remedy.cards, " cards");
  }
  return AndList(names);
}

std::string EffectWords(const Fit& alternative) {
  std::vector<std::string> words = {alternative.changes_results() ? "CHANGES RESULTS" : "same results"};
  std::set<Caveat, std::greater<>> caveats;
  for (const Remedy& remedy : alternative.remedies) caveats.insert(remedy.caveats.begin(), remedy.caveats.end());
  for (const Caveat caveat : caveats) words.push_back(NameIn(kCaveatWords, caveat));
  for (const Remedy& remedy : alternative.remedies) {
    // Backward costs twice what forward does, so running all of forward again adds a third.
    if (remedy.kind != RemedyKind::kActivationCheckpointing) continue;
    words.push_back(absl::StrCat("about ", std::max<std::int64_t>(remedy.percent / 3, 1), "% more compute"));
  }
  return absl::StrJoin(words, "; ");
}

std::vector<std::string> HowLines(const Fit& alternative) {
  std::vector<std::string> lines;
  const AppliedChanges& changes = alternative.changes;
  if (HasKind(alternative.remedies, RemedyKind::kExpandableSegments)) lines.emplace_back(kExpandableSetting);
  if (!changes.new_words.empty())
    lines.push_back(absl::StrCat(changes.new_words, "  # in place of ", changes.old_words));
  for (std::string& line : SettingLines(alternative.remedies)) lines.push_back(std::move(line));
  for (const Hunk& hunk : changes.hunks) {
    lines.push_back(absl::StrCat(hunk.before.empty() ? "before " : "at ", hunk.file, ":", hunk.line));
    for (const std::string& line : hunk.before) lines.push_back("- " + line);
    for (const std::string& line : hunk.after) lines.push_back("+ " + line);
  }
  return lines;
}

std::string AlternativeSentence(const Fit& with, const Fit& without) {
  std::string outcome = without.fits() ? "fits too" : "fits";
  if (with.fits() && with.value && !with.is_smallest) outcome = absl::StrCat("fits up to ", *with.value);
  if (with.verdict == FitVerdict::kCannotTell) outcome = "may fit";
  if (with.verdict == FitVerdict::kDoesNotFit) outcome = without.fits() ? "does not fit" : "does not fit either";
  return absl::StrCat("With ", kExpandableSetting, " it ", outcome,
                      with.needs ? ", and needs " + FormatBytes(*with.needs) + "." : ".");
}

std::string HeadingFor(const Fit& alternative, const FitAnswer& answer) {
  const std::string with = alternative.value ? absl::StrCat(" with {} = ", *alternative.value) : "";
  const char* outcome = alternative.fits() ? "fits" : "fits but for the doubts below";
  if (alternative.card.empty() || alternative.card == answer.card.name) {
    return absl::StrCat("Each of these was tried", with, ", and ", outcome, ":");
  }
  return absl::StrCat("This was tried on ", alternative.card, with, ", and ", outcome, ":");
}

const Fit* SmallestReached(const FitAnswer& answer) {
  const Fit* smallest = nullptr;
  for (const Fit& each : answer.alternatives) {
    if (!each.card.empty() && each.card != answer.card.name) continue;
    if (each.is_enough) return nullptr;
    if (smallest == nullptr || each.needs < smallest->needs) smallest = &each;
  }
  return smallest != nullptr && smallest->needs < answer.fit.needs ? smallest : nullptr;
}

std::string SmallestSentence(const Fit& smallest, const FitAnswer& answer) {
  return absl::StrCat("Nothing that was tried fits on ", answer.card.name, ". The smallest need reached is ",
                      NeedsWords(smallest), smallest.cards.empty() || smallest.may_need_more ? "" : ", which fits on ",
                      smallest.may_need_more ? "" : absl::StrJoin(smallest.cards, ", "), ":");
}

std::vector<std::string> OtherRemedySentences(const FitAnswer& answer) {
  std::vector<std::string> sentences;
  std::vector<std::string> alone;
  for (const Fit& each : answer.alternatives) {
    if (each.is_enough || &each == SmallestReached(answer)) continue;
    alone.push_back(absl::StrCat(RemedyNames(each.remedies), " (", NeedsWords(each), ")"));
  }
  if (!alone.empty()) sentences.push_back("Not enough alone: " + absl::StrJoin(alone, ", ") + ".");
  for (const Remedy& remedy : answer.untried) {
    sentences.push_back(
        absl::StrCat("Not tried: ", RemedyNames({remedy}), ", as ", remedy.missing, " is not installed."));
  }
  if (answer.remedies_ran_out_of_time) {
    sentences.emplace_back(
        "The time for remedies ran out, so there may be other or milder ones. A longer --timeout gives them more.");
  }
  return sentences;
}

std::vector<std::string> AdviceSentences(const FitAnswer& answer) {
  const std::int64_t short_by = answer.fit.needs.value_or(0) - answer.card.profile.capacity;
  std::vector<std::string> sentences;
  for (const Finding& finding : FindingsOnCard(answer)) {
    const auto* saving = std::get_if<Saving>(&finding.figures);
    const std::optional<RemedyKind> kind = RemedyOf(finding.cause);
    const auto has_it = [&](const Fit& each) { return kind && HasKind(each.remedies, *kind); };
    if (saving == nullptr) {
      sentences.push_back(Sentence(finding));
    } else if (WantsRemedies(answer) && std::ranges::none_of(answer.alternatives, has_it)) {
      sentences.push_back(Sentence(finding) + (saving->saving_bytes < short_by
                                                   ? " That was not tried, and would not be enough alone."
                                                   : " That was not tried."));
    }
  }
  return sentences;
}

}  // namespace memtrace
