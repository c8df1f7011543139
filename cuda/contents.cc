#include "cuda/contents.h"

#include "shim/core/record.h"

namespace memtrace::cuda {

Contents ContentsOf(int device) {
  Contents card;
  for (const shim::BlockInfo& block : shim::LiveBlocks(device)) {
    const format::Extent extent{static_cast<std::int64_t>(block.address), static_cast<std::int64_t>(block.size),
                                block.context, (block.flags & format::kContextExpandable) != 0};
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

}  // namespace memtrace::cuda
