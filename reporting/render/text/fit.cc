#include "reporting/render/text/fit.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "reporting/render/text/tables.h"
#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"
#include "reporting/wording/findings.h"
#include "reporting/wording/run.h"

namespace memtrace {
namespace {

constexpr std::size_t kSites = 5;
constexpr std::size_t kAdvice = 3;

}  // namespace

std::string RenderText(const FitAnswer& answer, const Terminal& terminal) {
  const Fit& fit = answer.fit;
  const DryRun& run = *answer.report.dry_run;
  std::string text = terminal.Paint(fit.fits ? Ink::kGreen : Ink::kRed, FitSentence(fit, answer.card)) + "\n";
  const auto add = [&](const std::string& lead, const std::string& words) {
    text += RenderParagraph(lead, Ink::kYellow, words, terminal);
  };
  add("  ", NeedsSentence(fit));
  if (answer.with_expandable_segments) add("  ", ExpandableSentence(*answer.with_expandable_segments, fit));
  add("  ", Sentence(run));
  for (const std::string& doubt : DoubtSentences(run)) add("Doubt: ", doubt);

  const DeviceUsage& card = *BusiestCard(answer.report);
  absl::StrAppend(&text, "\n", terminal.Paint(Ink::kBold, "Tensors peak at " + FormatBytes(card.peak.bytes)),
                  StepAndPhase(card.peak), "\n", RenderHolding(card.peak, kSites, terminal));
  std::size_t given = 0;
  for (const Finding& finding : answer.report.findings) {
    if (finding.device == card.name && given++ < kAdvice) add(absl::StrCat("  ", given, ". "), Sentence(finding));
  }
  return text;
}

std::string RenderText(const std::vector<CardProfile>& cards, const Terminal& terminal) {
  std::vector<std::vector<std::string>> rows = {{"card", "capacity", "context", "architecture", "model"}};
  for (const CardProfile& card : cards) {
    rows.push_back({card.name, FormatBytes(card.capacity), FormatBytes(card.context),
                    absl::StrCat("sm_", card.architecture), card.model});
  }
  return RenderTable(rows, "lrrll", terminal) +
         "For several, put a count in front: 8xh100. For any other card, add its capacity: a100-80gb:24GiB.\n"
         "--cards --json gives the source of each figure.\n";
}

}  // namespace memtrace
