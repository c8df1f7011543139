#include "reporting/wording/dry_run.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/util/text.h"
#include "reporting/wording/ranks.h"

namespace memtrace {
namespace {

std::string BytesIn(const std::string& detail) {
  std::int64_t bytes = 0;
  return absl::SimpleAtoi(detail, &bytes) ? FormatBytes(bytes) : detail;
}

std::string Labels(const std::vector<Site>& sites) {
  return absl::StrJoin(sites, ", ", [](std::string* out, const Site& site) { *out += site.Label(); });
}

std::string ReachSentence(const DryRun& run) {
  const std::string skipped =
      run.skipped_steps > 0 ? absl::StrCat(", of which ", FormatCount(run.skipped_steps), " were skipped as repeats")
                            : "";
  const std::string steps =
      Counted(run.steps.value_or(0), run.stop == DryRun::Stop::kBackward ? "backward call" : "step");
  switch (run.stop) {
    case DryRun::Stop::kNone:
      if (run.steps.value_or(0) == 0) return "";
      if (run.steps == 1 && !run.failed) return "It covers the job's one step.";
      return absl::StrCat(run.failed ? "It covers the first " : "It covers all ", steps, skipped, ".");
    case DryRun::Stop::kAsked:
      return absl::StrCat("As asked, it covers only the first ", steps, skipped, ".");
    case DryRun::Stop::kReady:
      return "The server was stopped once it was ready.";
    case DryRun::Stop::kEndless:
      return absl::StrCat("The job has no end, and was stopped after ", steps, skipped, ".");
    default:
      return absl::StrCat("It was stopped before the job's end, after ", steps, skipped, ".");
  }
}

std::string CauseOf(const Doubt& doubt) {
  const std::string site = doubt.site.Label();
  switch (doubt.kind) {
    case Doubt::Kind::kQuoted:
      return doubt.detail;
    case Doubt::Kind::kNoStep:
      return absl::StrCat("The optimizer that is made at ", site, " never took a step, so training was not seen.");
    case Doubt::Kind::kTooLong:
      return absl::StrCat("The job was stopped at ", site, ", as its end could not be reached by skipping steps.");
    case Doubt::Kind::kBlindRead:
      if (doubt.detail == "weights") {
        return absl::StrCat(site, " reads weights that a dry run leaves out, and got zeros. Real values could change ",
                            "what is allocated. --real-weights supplies them.");
      }
      return absl::StrCat("Compiled code under ", site,
                          " reads from the card, and got zeros. Real values could change what is allocated.");
    case Doubt::Kind::kSkipped:
      return absl::StrCat("Before ", site, ", a step that was skipped did more than any that ran in full.");
    case Doubt::Kind::kSharedCard:
      return absl::StrCat("Several processes use one card, most at ", site, ". If they all peak at once, they need ",
                          BytesIn(doubt.detail), ".");
    case Doubt::Kind::kGrowing:
      return absl::StrCat("Memory grows by ", BytesIn(doubt.detail), " with each step of ", site,
                          ", and not all of those steps ran.");
    case Doubt::Kind::kUnsettled:
      return absl::StrCat("Memory had not settled at the last step of ", site, ", so later steps may need more.");
    case Doubt::Kind::kIdleOptimizer:
      return absl::StrCat("The optimizer made at ", site, " had not stepped twice, so its state may be missing.");
    case Doubt::Kind::kSize:
      return absl::StrCat(site, " sizes a tensor by made-up values (", doubt.detail,
                          "). With real ones it can be larger or smaller.");
    case Doubt::Kind::kValue:
      return absl::StrCat(site, " reads a made-up value from the card. The real one could change what is allocated.");
    case Doubt::Kind::kRank:
      return absl::StrCat(site, " tells ranks apart, and only rank 0 ran. Another rank may need more.");
    case Doubt::Kind::kOtherRank:
      return absl::StrCat(site, " sends to or receives from a rank that did not run, or did not answer.");
    case Doubt::Kind::kVarying:
      return absl::StrCat("The steps of ", site, " differ in size, so a batch that was not reached may need more.");
    case Doubt::Kind::kNoOptimizer:
      return absl::StrCat("No torch.optim optimizer was seen, so the calls of backward at ", site,
                          " were counted as steps.");
    case Doubt::Kind::kCudnnRnn:
      return absl::StrCat("What cuDNN keeps for recurrent layers, first at ", site, ", is an estimate.");
    case Doubt::Kind::kCudnn:
      return absl::StrCat("What cuDNN takes for itself, from ", site, " on, may be more than its estimate.");
    case Doubt::Kind::kNccl:
      return absl::StrCat("What NCCL takes for itself, from ", site, " on, may be more than its estimate.");
    case Doubt::Kind::kGraphs:
      return absl::StrCat("What the driver takes for CUDA graphs, from ", site, " on, may be more than its estimate.");
    case Doubt::Kind::kWorkspace:
      return absl::StrCat(doubt.detail, "'s workspace at ", site, " is not counted.");
    case Doubt::Kind::kEngine:
      return "What vLLM's own kernels take on a real card comes out of its KV cache, and is not counted.";
    case Doubt::Kind::kPadding:
      return absl::StrCat("torch.compile decides by timing whether to pad a matrix product under ", site,
                          ". It was taken to pad; without that the peak can differ by several percent.");
    case Doubt::Kind::kUnknown:
      break;
  }
  return absl::StrCat("A real run could differ at ", site, ".");
}

}  // namespace

std::string DryRunWords(const std::string& card) { return "dry run of " + card; }

std::string Sentence(const DryRun& run, const std::string& torch) {
  std::vector<std::string> sentences = {absl::StrCat("This is a ", DryRunWords(run.card),
                                                     torch.empty() ? "" : " on torch " + torch,
                                                     ": PyTorch's allocator ran, and no kernel did.")};
  sentences.push_back(StandsForSentence(run));
  sentences.push_back(ReachSentence(run));
  if (run.hints.leapt) sentences.emplace_back("The trace holds only some of them, and numbers those from 1.");
  if (run.left_loop && run.stop == DryRun::Stop::kNone) {
    sentences.push_back(absl::StrCat("The loop at ", run.left_loop->Label(),
                                     " had no end in sight, so it was left, and what follows it ran."));
  }
  if (!run.not_reached.empty()) sentences.push_back(absl::StrCat("It did not reach ", Labels(run.not_reached), "."));
  if (!run.reads.empty()) {
    sentences.push_back(absl::StrCat("Made-up values were read at ", Labels(run.reads), ", and no others were tried."));
  }
  std::erase(sentences, "");
  return absl::StrJoin(sentences, " ");
}

std::string Sentence(const Doubt& doubt) {
  return CauseOf(doubt) + (doubt.bytes ? " That could add up to " + FormatBytes(*doubt.bytes) + "." : "");
}

std::vector<std::string> DoubtSentences(const DryRun& run) {
  std::vector<std::string> sentences;
  for (const Doubt& doubt : run.doubts) sentences.push_back(Sentence(doubt));
  if (run.more_doubts) sentences.emplace_back("There are more lines like these.");
  return sentences;
}

std::string Sentence(const Refusal& refusal) {
  const std::string site = refusal.site.Label() + (refusal.site.source.empty() ? "" : " (" + refusal.site.source + ")");
  switch (refusal.kind) {
    case Refusal::Kind::kCpuTorch:
      return absl::StrCat("a dry run needs a CUDA build of torch, though no GPU, and torch ", refusal.detail,
                          " is not one. Install the package `torch` from PyPI, without +cpu: pip install "
                          "--force-reinstall torch");
    case Refusal::Kind::kTooFewCards:
      return absl::StrCat("the job has ", refusal.detail,
                          " ranks, and the dry run has fewer cards. Put the count before the card, as in ",
                          refusal.detail, "xh100");
    case Refusal::Kind::kRanksDiffer:
      return absl::StrCat("a dry run does not support ", refusal.detail, " at ", site,
                          ": ranks that send to one another are not alike, so rank 0 cannot stand for them");
    case Refusal::Kind::kUnsupported:
      break;
  }
  return absl::StrCat("a dry run does not support ", refusal.detail, ", which was called at ", site,
                      ", so there is no figure for this job");
}

}  // namespace memtrace
