// The card's part of an OOM: its figures for the trace, and the lines for stderr that say whether it was full.
#include <algorithm>

#include "cuda/allocator_events.h"
#include "cuda/cards.h"
#include "cuda/driver.h"
#include "cuda/route.h"
#include "format/segments.h"
#include "shim/base/system.h"
#include "shim/base/text.h"
#include "shim/core/record.h"

namespace memtrace::cuda {
namespace {

using format::Extent;
using shim::PageVector;
using Lines = shim::Text<2048>;

shim::Bytes Bytes(std::int64_t count) { return {static_cast<std::uint64_t>(std::max<std::int64_t>(count, 0))}; }

struct Contents {
  PageVector<Extent> segments;
  PageVector<Extent> blocks;
  std::int64_t live = 0;
  std::int64_t reserved = 0;
  std::int64_t foreign = 0;
  bool expandable = false;
};

Contents ContentsOf(int device) {
  Contents card;
  for (const shim::BlockInfo& block : shim::LiveBlocks(device)) {
    const Extent extent{static_cast<std::int64_t>(block.address), static_cast<std::int64_t>(block.size), block.context,
                        (block.flags & format::kContextExpandable) != 0};
    if (block.kind == format::Kind::kOwned) {
      card.blocks.Push(extent);
      card.live += extent.size;
    } else if (block.kind == format::Kind::kSegment) {
      card.segments.Push(extent);
      card.reserved += extent.size;
      card.expandable = card.expandable || extent.expandable;
    } else if (block.kind == format::Kind::kForeign) {
      card.foreign += extent.size;
    }
  }
  format::SortByAddress(card.segments);
  format::SortByAddress(card.blocks);
  return card;
}

void AddPinningSites(Contents& card, Lines& lines) {
  struct Total {
    shim::Text<256> site;
    std::int64_t bytes;
    std::int64_t count;
    std::int64_t pins;
  };
  format::SharePinnedBytes(card.segments, card.blocks);
  std::sort(card.blocks.begin(), card.blocks.end(),
            [](const Extent& a, const Extent& b) { return a.context < b.context; });
  PageVector<Total> totals;
  PageVector<char> buffer;
  Total* total = nullptr;
  std::uint32_t context = 0;
  for (const Extent& block : card.blocks) {
    if (block.pins == 0) continue;
    if (total == nullptr || block.context != context) {
      context = block.context;
      const auto site = shim::Text<256>::Of(shim::DescribeSite(context, buffer));
      total = std::find_if(totals.begin(), totals.end(), [&](const Total& t) { return t.site.view() == site.view(); });
      if (total == totals.end()) {
        if (!totals.Push({site, 0, 0, 0})) return;
        total = &totals.back();
      }
    }
    total->bytes += block.size;
    total->count += 1;
    total->pins += block.pins;
  }
  std::sort(totals.begin(), totals.end(), [](const Total& a, const Total& b) { return a.pins > b.pins; });
  for (const Total& top : std::span(totals.begin(), std::min<std::size_t>(totals.size(), 3))) {
    lines.Add("memtrace:   ", top.site, " pins ", Bytes(top.pins), " of free memory with ", top.count,
              top.count == 1 ? " block of " : " blocks, together ", Bytes(top.bytes), '\n');
  }
}

Lines Explain(const format::CardFigures& figures, Contents& card) {
  const format::Verdict verdict = format::Judge(figures);
  Lines lines;
  lines.Add("memtrace: ", verdict == format::Verdict::kFull         ? "the card is full"
                          : verdict == format::Verdict::kFragmented ? "the card is fragmented, not full"
                                                                    : "the card has room, but this process is capped");
  lines.Add(": tensors ", Bytes(card.live), ", cached ", Bytes(figures.cached()), ", other libraries ",
            Bytes(card.foreign));
  if (figures.device_free >= 0) {
    const std::int64_t rest = figures.capacity - figures.device_free - card.live - figures.cached() - card.foreign;
    lines.Add(", context and other processes ", Bytes(rest), ", free ", Bytes(figures.device_free));
  }
  lines.Add('\n');
  const bool in_pieces = verdict == format::Verdict::kCapped ? figures.cached() >= figures.requested
                                                             : verdict == format::Verdict::kFragmented;
  if (in_pieces && HasSegments() && card.reserved == figures.reserved) {
    lines.Add("memtrace:   the largest free block inside a segment is ",
              Bytes(format::LargestFreeBlock(card.segments, card.blocks)), '\n');
    AddPinningSites(card, lines);
    if (!card.expandable) lines.Add("memtrace:   try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n");
  }
  return lines;
}

}  // namespace

void OnOom(int device, std::uint64_t requested, std::optional<std::uint64_t> reserved) {
  if (InForkedChild()) return;
  const shim::KeepErrno keep;
  UpdateCard(device);
  Contents card = ContentsOf(device);
  format::CardFigures figures{static_cast<std::int64_t>(requested), card.live, card.reserved};
  if (reserved) figures.reserved = static_cast<std::int64_t>(*reserved);
  if (const auto memory = driver::MemoryOf(device)) {
    shim::RecordDeviceMemory(device, memory->capacity - memory->free, memory->capacity);
    figures.device_free = static_cast<std::int64_t>(memory->free);
    figures.capacity = static_cast<std::int64_t>(memory->capacity);
  }
  const Lines lines = Explain(figures, card);
  shim::RecordOom({.device = device,
                   .requested = requested,
                   .reserved = figures.reserved,
                   .device_free = figures.device_free,
                   .explanation = lines.view()});
}

}  // namespace memtrace::cuda
