// Where a card's segments have free bytes, and which blocks pin them. The library's lines on stderr and the report must
// agree, so both use this. Nothing here allocates.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace memtrace::format {

// Values of the fact `cuda_backend`.
inline constexpr std::string_view kBackendFact = "cuda_backend";
inline constexpr std::string_view kNativeBackend = "native";
inline constexpr std::string_view kAsyncBackend = "cudaMallocAsync";
inline constexpr std::string_view kUncachedBackend = "uncached";
inline constexpr std::string_view kPluggableBackend = "pluggable";

// A segment, a page of an expandable segment, or a live block.
struct Extent {
  std::int64_t address = 0;
  std::int64_t size = 0;
  std::uint32_t context = 0;
  bool expandable = false;
  std::int64_t pins = 0;  // for a block: see SharePinnedBytes

  [[nodiscard]] constexpr std::int64_t end() const { return address + size; }
};

constexpr void SortByAddress(std::span<Extent> extents) {
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) { return a.address < b.address; });
}

// Both spans are sorted by address, here and below. Gives the blocks that overlap `segment`.
constexpr std::span<Extent> BlocksIn(const Extent& segment, std::span<Extent> blocks) {
  const auto first =
      std::partition_point(blocks.begin(), blocks.end(), [&](const Extent& b) { return b.end() <= segment.address; });
  return {first, std::partition_point(first, blocks.end(), [&](const Extent& b) { return b.address < segment.end(); })};
}

// Calls `visit(segment)` for each segment as PyTorch counts them: adjacent pages of an expandable one are joined.
template <typename Visit>
constexpr void ForEachSegment(std::span<const Extent> segments, Visit visit) {
  for (std::size_t next = 0; next < segments.size();) {
    Extent whole = segments[next++];
    while (whole.expandable && next < segments.size() && segments[next].expandable &&
           segments[next].address == whole.end()) {
      whole.size += segments[next++].size;
    }
    visit(whole);
  }
}

constexpr std::int64_t LargestFreeBlock(std::span<const Extent> segments, std::span<Extent> blocks) {
  std::int64_t largest = 0;
  ForEachSegment(segments, [&](const Extent& segment) {
    std::int64_t from = segment.address;
    for (const Extent& block : BlocksIn(segment, blocks)) {
      largest = std::max(largest, block.address - from);
      from = block.end();
    }
    largest = std::max(largest, segment.end() - from);
  });
  return largest;
}

// A segment or page goes back to the driver only once it is empty, so each live block in it keeps its free bytes from
// other use. Adds an equal share of those bytes to each block's `pins`.
constexpr void SharePinnedBytes(std::span<const Extent> segments, std::span<Extent> blocks) {
  for (const Extent& segment : segments) {
    const std::span<Extent> inside = BlocksIn(segment, blocks);
    std::int64_t unused = segment.size;
    for (const Extent& block : inside) {
      unused -= std::min(block.end(), segment.end()) - std::max(block.address, segment.address);
      unused = std::max<std::int64_t>(unused, 0);
    }
    auto sharers = static_cast<std::int64_t>(inside.size());
    for (Extent& block : inside) {
      const std::int64_t share = unused / sharers--;
      block.pins += share;
      unused -= share;
    }
  }
}

}  // namespace memtrace::format
