#include "reporting/facts/segment_map.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <tuple>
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

namespace {

// Adds blocks up by site, as a list of `Sum`s in the order in which the sites first come.
template <typename Sum>
Sum& SumFor(const Site& site, std::vector<Sum>& sums, absl::flat_hash_map<const Site*, std::size_t>& places) {
  const auto [place, is_new] = places.try_emplace(&site, sums.size());
  return is_new ? sums.emplace_back(Sum{site}) : sums[place->second];
}

const format::Placement& PlacementOf(const Extent& segment, const Sites& sites) {
  return sites.definitions().contexts[segment.context].placement;
}

// The pools that one site made count as one, since a program may capture a graph for each size of its input.
void AddPools(Layout& layout, const format::PoolId& own_pool, Sites& sites, SegmentMap& map) {
  struct Group {
    std::size_t index = 0;
    std::set<std::pair<std::uint64_t, std::uint64_t>> ids{};
    absl::flat_hash_map<const Site*, std::size_t> places{};
  };
  std::map<std::tuple<format::PoolKind, const Site*, bool>, Group> groups;
  std::map<std::uint64_t, StreamCache> streams;
  std::size_t index = 0;
  format::ForEachSegment(layout.segments, [&](const Extent& extent) {
    Segment& segment = map.segments[index++];
    const format::Placement& placement = PlacementOf(extent, sites);
    segment.stream = placement.stream;
    if (placement.pool_kind == format::PoolKind::kOrdinary) {
      StreamCache& cache = streams.try_emplace(placement.stream, StreamCache{placement.stream}).first->second;
      cache.reserved_bytes += extent.size;
      cache.free_bytes += segment.free_bytes();
      return;
    }
    const Site& site = sites.OfStack(placement.pool_stack);
    const bool own = placement.pool == own_pool;
    const auto [entry, is_new] = groups.try_emplace({placement.pool_kind, &site, own}, Group{map.pools.size()});
    if (is_new) map.pools.push_back({.kind = placement.pool_kind, .site = site, .of_request = own});
    Group& group = entry->second;
    group.ids.emplace(placement.pool.first, placement.pool.second);
    segment.pool = group.index;
    PoolUsage& pool = map.pools[group.index];
    pool.count = std::ssize(group.ids);
    pool.reserved_bytes += extent.size;
    pool.free_bytes += segment.free_bytes();
    for (const Extent& block : format::BlocksIn(extent, layout.blocks)) {
      PoolTenant& tenant = SumFor(sites.Of(block.context), pool.tenants, group.places);
      tenant.bytes += block.size;
      tenant.count += 1;
    }
  });
  for (PoolUsage& pool : map.pools) std::ranges::stable_sort(pool.tenants, std::greater(), &PoolTenant::bytes);
  for (const auto& [stream, cache] : streams) map.streams.push_back(cache);
}

// No block keeps another pool's free bytes from a request: the pool does.
void AddPinning(Layout& layout, const format::PoolId& own_pool, Sites& sites, SegmentMap& map) {
  std::erase_if(layout.segments, [&](const Extent& segment) { return PlacementOf(segment, sites).pool != own_pool; });
  map.largest_own_free_bytes = format::LargestFreeBlock(layout.segments, layout.blocks);
  format::SharePinnedBytes(layout.segments, layout.blocks);
  absl::flat_hash_map<const Site*, std::size_t> places;
  // Every block has its turn, so that sites with equal sums stay in the order of their addresses.
  for (const Extent& block : layout.blocks) {
    PinningSite& pinning = SumFor(sites.Of(block.context), map.pinning, places);
    if (block.pins == 0) continue;
    pinning.bytes += block.size;
    pinning.count += 1;
    pinning.pinned_free_bytes += block.pins;
  }
  std::erase_if(map.pinning, [](const PinningSite& site) { return site.count == 0; });
  std::ranges::stable_sort(map.pinning, std::greater(), &PinningSite::pinned_free_bytes);
}

}  // namespace

SegmentMap MapSegments(Layout layout, Sites& sites, const format::PoolId& own_pool) {
  SegmentMap map;
  map.largest_free_bytes = format::LargestFreeBlock(layout.segments, layout.blocks);
  absl::flat_hash_map<const Site*, std::size_t> places;
  format::ForEachSegment(layout.segments, [&](const Extent& extent) {
    Segment& segment = map.segments.emplace_back(Segment{extent.address, extent.size, extent.expandable});
    for (const Extent& block : format::BlocksIn(extent, layout.blocks)) {
      const Site& site = sites.Of(block.context);
      const auto [place, is_new] = places.try_emplace(&site, map.sites.size());
      if (is_new) map.sites.push_back(site);
      segment.blocks.push_back({block.address - extent.address, block.size, place->second});
    }
    map.reserved_bytes += extent.size;
    map.free_bytes += segment.free_bytes();
  });
  AddPools(layout, own_pool, sites, map);
  AddPinning(layout, own_pool, sites, map);
  return map;
}

}  // namespace memtrace
