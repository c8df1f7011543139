#include "reporting/wording/ooms.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

using format::CardFigures;
using format::OomDiagnosis;

std::int64_t Free(const CardFigures& figures) { return std::max<std::int64_t>(figures.device_free, 0); }
bool LargerThanCard(const CardFigures& figures) {
  return figures.capacity >= 0 && figures.requested > figures.capacity;
}

std::string WhereToStart(const Oom& oom) {
  if (!oom.live) return "";
  const CardFigures& figures = oom.cuda->figures;
  if (oom.live->sites.empty() || oom.live->sites.front().bytes < figures.requested) {
    return absl::StrCat(" The request is larger than what any line holds, so start with ", oom.site.Label(), ".");
  }
  const SiteUsage& top = oom.live->sites.front();
  return absl::StrCat(" Start with ", top.site.Label(), ", which holds ", FormatBytes(top.bytes), " (",
                      FormatPercent(top.bytes, figures.live), " of the tensors).");
}

std::string AdviseOnFull(const Oom& oom) {
  const CardFigures& figures = oom.cuda->figures;
  if (LargerThanCard(figures)) {
    return absl::StrCat("Check the shapes at ", oom.site.Label(), ", or do that work in pieces.");
  }
  const std::int64_t missing = figures.requested - figures.cached() - Free(figures);
  std::string advice = missing > 0 ? absl::StrCat("No allocator setting will help: this request alone needs ",
                                                  FormatBytes(missing), " more.")
                                   : "An allocator setting would gain little.";
  if (const auto& parts = oom.cuda->breakdown) {
    const auto matters = [&](std::int64_t bytes) { return bytes >= missing && bytes > parts->used / 4; };
    if (matters(parts->unexplained)) {
      absl::StrAppend(&advice, " ", FormatBytes(parts->unexplained),
                      " is held outside this program's allocators: look for other processes in nvidia-smi.");
    }
    if (matters(parts->foreign)) {
      absl::StrAppend(&advice, " Other libraries in this process hold ", FormatBytes(parts->foreign), ".");
    }
  }
  return advice + WhereToStart(oom);
}

std::string AdviseOnFragmented(const CardOom& card) {
  if (!card.native_allocator) {
    return "This allocator kept memory that it could not reuse. Try PyTorch's own, with "
           "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
  }
  std::string advice;
  if (card.map && card.map->largest_free_bytes >= card.figures.requested) {
    advice =
        "A free block was large enough, but kept for another stream, a CUDA graph or MemPool, or tensors of "
        "another size class. ";
  }
  const bool expandable = card.map && std::ranges::any_of(card.map->segments, &Segment::expandable);
  absl::StrAppend(&advice, expandable ? "Expandable segments are already on."
                                      : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the "
                                        "allocator give back the free pages of a segment.");
  if (card.map && !card.map->pinning.empty()) {
    absl::StrAppend(&advice, expandable ? " Allocate" : " Or allocate", " the blocks of ",
                    card.map->pinning.front().site.Label(),
                    " before the short-lived ones around them, or move them to the CPU.");
  }
  return advice;
}

// Curing fragmentation only puts the error off if tensors take most of what the process could get.
std::string WarnOfLittleRoom(const Oom& oom) {
  const CardFigures& figures = oom.cuda->figures;
  const std::int64_t available = figures.live + figures.cached() + Free(figures);
  if (figures.live < available - (available / 4)) return "";
  return absl::StrCat(" Even so the card is nearly full: tensors take ", FormatPercent(figures.live, available),
                      " of what this process could get.", WhereToStart(oom));
}

std::string AdviseOnCapped(const Oom& oom) {
  const std::string raise =
      "Raise the limit that torch.cuda.set_per_process_memory_fraction or PYTORCH_CUDA_ALLOC_CONF sets.";
  if (oom.cuda->figures.cached() < oom.cuda->figures.requested) return raise + WhereToStart(oom);
  return absl::StrCat(raise, " The cached bytes would also have sufficed, but were fragmented. ",
                      AdviseOnFragmented(*oom.cuda));
}

}  // namespace

std::string RequestSentence(const Oom& oom) {
  const std::string limit = oom.limit_bytes ? " of " + FormatBytes(*oom.limit_bytes) : "";
  return absl::StrCat(oom.site.Label(), " asked for ", FormatBytes(oom.requested_bytes), " with ",
                      FormatBytes(oom.live_bytes), " alive",
                      oom.cause == format::OomCause::kLimit ? ", past MEMTRACE_LIMIT" + limit : "", ".");
}

std::string Sentence(const Oom& oom, const std::string& who) {
  return absl::StrCat("Out of memory on ", oom.device, who.empty() ? "" : " in ", who, ": ", RequestSentence(oom),
                      oom.cuda ? " " + ExplainVerdict(*oom.cuda) : "");
}

std::string ExplainVerdict(const CardOom& card) {
  if (card.saved) return card.saved->text;
  const CardFigures& figures = card.figures;
  const std::string on_card = figures.device_free < 0 ? "an unknown amount" : FormatBytes(figures.device_free);
  switch (card.verdict) {
    case OomDiagnosis::kCapped:
      return absl::StrCat("The card had room (", on_card, " free), so this process is capped: it had ",
                          FormatBytes(figures.live), " in tensors and ", FormatBytes(figures.cached()), " cached.");
    case OomDiagnosis::kFragmented:
      return absl::StrCat("The card was fragmented, not full: ", FormatBytes(figures.cached()),
                          " was free inside the allocator's segments",
                          card.map ? ", in blocks of at most " + FormatBytes(card.map->largest_free_bytes) + "," : "",
                          " and ", on_card, " outside them.");
    case OomDiagnosis::kFull:
      break;
  }
  if (LargerThanCard(figures)) {
    return absl::StrCat("The request is larger than the whole card, which has ", FormatBytes(figures.capacity), ".");
  }
  return absl::StrCat("The card was full: only ", FormatBytes(figures.cached()),
                      " was free inside the allocator's segments, and ", on_card, " outside them.");
}

std::string AdviseOn(const Oom& oom) {
  switch (oom.cuda->verdict) {
    case OomDiagnosis::kCapped:
      return AdviseOnCapped(oom);
    case OomDiagnosis::kFragmented:
      return AdviseOnFragmented(*oom.cuda) + WarnOfLittleRoom(oom);
    case OomDiagnosis::kFull:
      break;
  }
  return AdviseOnFull(oom);
}

}  // namespace memtrace
