#include "reporting/wording/findings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "absl/strings/str_cat.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

// "train.py:9 (`total += loss`)".
std::string WithSource(const Site& site) {
  constexpr std::size_t kWidth = 80;
  if (site.via || site.source.empty()) return site.LabelWithVia();
  return absl::StrCat(site.Label(), " (`", Shorten(site.source, kWidth), "`)");
}

std::string OnCard(const Finding& finding) { return finding.device == "cpu" ? "" : " on " + finding.device; }
std::string Rate(const Finding& finding) { return FormatBytes(std::max<std::int64_t>(*finding.bytes_per_step, 1)); }

std::string GraphAdvice(const Finding& finding, const Leak& leak) {
  const std::string extends =
      finding.extended_at ? " " + WithSource(*finding.extended_at) + " extends it from step to step" : "";
  std::string text = " These blocks are saved for backward, so an autograd graph is being kept.";
  switch (leak.keeper) {
    case GraphKeeper::kSameAsAbove:
      return " The same autograd graph holds these.";
    case GraphKeeper::kBackwardAfterLoop:
      return absl::StrCat(
          text, extends, extends.empty() ? "" : ".",
          " Backward runs only after the loop: call it in every step, or every few, and detach what is left.");
    case GraphKeeper::kExtended:
      text += extends + ": use .detach() or .item() on the value that this line keeps for the next step.";
      break;
    case GraphKeeper::kRetained:
      text += " " + WithSource(*leak.retaining_call) +
              " does not free it: let backward free the graph, or keep only detached results.";
      break;
    case GraphKeeper::kStoredResult:
      text +=
          " Something holds a result of it, such as a stored loss or output, or an exception with its traceback: keep "
          ".detach(), .item() or str(error) instead.";
      break;
  }
  return leak.loop_calls_backward ? text : text + " This loop never calls backward, so run it under torch.no_grad().";
}

std::string Words(const Finding& finding, const Quoted& saved) {
  if (!saved.text.empty() || !finding.bytes_per_step) return saved.text;
  const bool leak = finding.kind == FindingKind::kLeak && finding.site;
  return (leak ? finding.site->LabelWithVia() + " keeps " + Rate(finding) + " more"
               : "Memory outside tensors grows by about " + Rate(finding)) +
         " every step.";
}

std::string Words(const Finding& finding, const Leak& leak) {
  using format::Kind;
  const Kind kind = leak.blocks_are;
  const std::string unit = finding.in_worker ? "batch" : leak.in_main_loop ? "step" : "turn";
  const char* const what = kind == Kind::kSharedReceived || kind == Kind::kSharedCreated ? " shared memory"
                           : kind == Kind::kBorrowed                                     ? " borrowed storage"
                           : kind == Kind::kMapped                                       ? " mapped storage"
                           : kind == Kind::kPinned                                       ? " pinned memory"
                                                                                         : "";
  std::string text = absl::StrCat(finding.site->LabelWithVia(), " keeps ", Rate(finding), " more", what,
                                  OnCard(finding), " every ", unit, leak.in_main_loop ? "" : " of its own loop");
  if (leak.period > 1)
    absl::StrAppend(&text, " on average (about one ", unit, " in ", FormatCount(leak.period), " adds to it)");
  absl::StrAppend(&text, ": ", FormatBytes(leak.kept_bytes), " in ", Counted(leak.kept_blocks, "block"), " after ",
                  Counted(leak.steps, unit, finding.in_worker ? "batches" : ""));
  if (format::GaugeOf(kind) == format::Gauge::kTensors)
    absl::StrAppend(&text, ", ", FormatPercent(leak.kept_bytes, leak.peak_bytes), " of the peak");
  text += leak.lengthens ? ". It is one tensor, which that line makes longer each time." : ".";
  if (leak.origin) absl::StrAppend(&text, " They come from the backward pass of ", leak.origin->Label(), ".");
  return finding.cause == Cause::kKeptGraph ? text + GraphAdvice(finding, leak) : text;
}

const char* WhatGrows(Cause cause) {
  if (cause == Cause::kHeap) return "It is memory in use from malloc, such as NumPy arrays or C++ objects.";
  if (cause == Cause::kOutsideMalloc) return "It is mapped outside malloc, as Python's small objects are.";
  if (cause == Cause::kAnonymous) return "It is anonymous memory, such as NumPy arrays or Python objects.";
  if (cause == Cause::kShared) return "It is shared memory that no tensor holds.";
  if (cause == Cause::kKeptByMalloc) {
    return "It is memory that was freed but that malloc keeps, because small live blocks fragment the heap. Try "
           "MALLOC_MMAP_THRESHOLD_=65536, or jemalloc.";
  }
  return "It is pages copied from the parent after fork, which RSS does not show: reading a Python object writes to "
         "its reference count. Keep the dataset in NumPy arrays or tensors, not in lists or dicts of objects.";
}

std::string Words(const Finding& finding, const OutsideGrowth& growth) {
  std::string text = absl::StrCat(finding.in_worker ? "A worker's memory" : "Memory",
                                  " outside tensors grows by about ", Rate(finding), " every step, ",
                                  FormatBytes(growth.grown_bytes), " in all. ", WhatGrows(finding.cause));
  if (growth.site_bytes)
    absl::StrAppend(&text, " Heap samples put an estimated ", FormatBytes(*growth.site_bytes), " of it at ",
                    WithSource(*finding.site), ".");
  if (finding.extended_at) {
    absl::StrAppend(&text, " ", WithSource(*finding.extended_at),
                    " extends an autograd graph from step to step, which keeps every step's nodes: use .detach() or "
                    ".item() there.");
  }
  return growth.sampling_would_place_it ? text + " Run with MEMTRACE_HEAP=1 to find the line." : text;
}

// What the part of the peak is, and then the change that would remove it.
std::string Remedy(const Finding& finding, const Saving& saving) {
  const std::string site = finding.site->LabelWithVia();
  switch (finding.cause) {
    case Cause::kNoGrad:
      return "saved for a backward pass that never comes, most of it at " + site +
             ". Running that code under torch.no_grad()";
    case Cause::kOptimizerTemporaries:
      return "temporaries of the optimizer step at " + site + ". Making the optimizer with " +
             (!saving.uses_foreach ? "fused=True"
              : saving.can_fuse    ? "fused=True, or foreach=False,"
                                   : "foreach=False");
    case Cause::kCheckpointLoad:
      return "a checkpoint read at " + site + ", held beside the model's own weights. Loading it with " +
             (finding.device == "cpu" ? "mmap=True" : "map_location=\"cpu\"") +
             ", and dropping it after load_state_dict,";
    default:
      return "activations that repeated layers save for backward, most of it at " + site +
             ". At the cost of a second forward pass, wrapping each layer in torch.utils.checkpoint";
  }
}

std::string Words(const Finding& finding, const Saving& saving) {
  return absl::StrCat(FormatBytes(saving.part_bytes), " (", FormatPercent(saving.part_bytes, saving.peak_bytes),
                      ") of the peak", OnCard(finding), " is ", Remedy(finding, saving), " would save up to ",
                      FormatBytes(saving.saving_bytes), ".");
}

std::string Words(const Finding& finding, const RankDifference& rank) {
  const std::int64_t difference = rank.peak_bytes - rank.median_peak_bytes;
  const char* direction = difference > 0 ? " more" : " less";
  const std::string text =
      absl::StrCat("Rank ", rank.rank, " peaks at ", FormatBytes(rank.peak_bytes), " on ", finding.device, ", ",
                   FormatBytes(std::abs(difference)), direction, " than ",
                   rank.only_other_rank.empty() ? "the median rank" : rank.only_other_rank, ". ", finding.site->Label(),
                   " holds ", FormatBytes(rank.site_bytes), direction, " there.");
  return absl::StrCat(text, rank.ranks_alike == 0
                                ? ""
                                : " " + Counted(rank.ranks_alike, "other rank is", "other ranks are") +
                                      (difference > 0 ? " high too." : " low too."));
}

std::string Words(const Forecast& forecast) {
  constexpr std::array kRooms = {"the card's", "MEMTRACE_LIMIT's", "the host's or container's"};
  std::int64_t unit = 1;  // two digits are all that an extrapolation deserves
  while (forecast.steps_left / unit >= 100) unit *= 10;
  return absl::StrCat(" At this rate ", NameIn(kRooms, forecast.room), " ", FormatBytes(forecast.capacity_bytes),
                      forecast.steps_left == 0
                          ? " is used up in the next step."
                          : " lasts about " + Counted(forecast.steps_left / unit * unit, "more step") + ".");
}

}  // namespace

std::string Sentence(const Finding& finding) {
  return std::visit([&](const auto& figures) { return Words(finding, figures); }, finding.figures) +
         (finding.forecast ? Words(*finding.forecast) : "");
}

}  // namespace memtrace
