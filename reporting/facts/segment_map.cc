#include "reporting/facts/segment_map.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace memtrace {
namespace {

using format::Extent;

std::optional<std::vector<Extent>> Extents(const ProcessState& state, const Snapshot& blocks) {
  std::vector<Extent> extents;
  for (const Block& block : blocks.blocks) {
    if (block.grouped || block.key <= 0) return std::nullopt;
    const bool expandable = (state.context(block.context).flags & format::kContextExpandable) != 0;
    extents.push_back({block.key, block.size, block.context, expandable});
  }
  format::SortByAddress(extents);
  const auto overlap = [](const Extent& a, const Extent& b) { return a.end() > b.address; };
  if (std::adjacent_find(extents.begin(), extents.end(), overlap) != extents.end()) return std::nullopt;
  return extents;
}

}  // namespace

std::optional<Layout> LayoutOf(const ProcessState& state, const Snapshot& segments, const Snapshot& blocks) {
  auto segment_extents = Extents(state, segments);
  auto block_extents = Extents(state, blocks);
  if (segments.blocks.empty() || !segment_extents || !block_extents) return std::nullopt;
  Layout layout{std::move(*segment_extents), std::move(*block_extents)};
  std::size_t inside = 0;
  format::ForEachSegment(layout.segments, [&](const Extent& segment) {
    inside += std::ranges::count_if(format::BlocksIn(segment, layout.blocks), [&](const Extent& block) {
      return block.address >= segment.address && block.end() <= segment.end();
    });
  });
  return inside == layout.blocks.size() ? std::optional(std::move(layout)) : std::nullopt;
}

SegmentMap MapSegments(Layout layout, Sites& sites) {
  SegmentMap map;
  map.largest_free_bytes = format::LargestFreeBlock(layout.segments, layout.blocks);
  format::SharePinnedBytes(layout.segments, layout.blocks);
  absl::flat_hash_map<const Site*, std::size_t> places;
  format::ForEachSegment(layout.segments, [&](const Extent& extent) {
    Segment& segment = map.segments.emplace_back(Segment{extent.address, extent.size, extent.expandable});
    map.reserved_bytes += extent.size;
    map.free_bytes += extent.size;
    for (const Extent& block : format::BlocksIn(extent, layout.blocks)) {
      const Site& site = sites.Of(block.context);
      const auto [place, is_new] = places.try_emplace(&site, map.sites.size());
      if (is_new) {
        map.sites.push_back(site);
        map.pinning.push_back({site});
      }
      segment.blocks.push_back({block.address - extent.address, block.size, place->second});
      map.free_bytes -= block.size;
      if (block.pins == 0) continue;
      PinningSite& pinning = map.pinning[place->second];
      pinning.bytes += block.size;
      pinning.count += 1;
      pinning.pinned_free_bytes += block.pins;
    }
  });
  std::erase_if(map.pinning, [](const PinningSite& site) { return site.count == 0; });
  std::stable_sort(map.pinning.begin(), map.pinning.end(), [](const PinningSite& a, const PinningSite& b) {
    return a.pinned_free_bytes > b.pinned_free_bytes;
  });
  return map;
}

}  // namespace memtrace
