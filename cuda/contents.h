// A copy of what the ledger holds for one card, laid out by address.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "format/segments.h"
#include "shim/base/pages.h"

namespace memtrace::cuda {

struct Contents {
  shim::PageVector<format::Extent> segments;
  shim::PageVector<format::Extent> blocks;
  std::int64_t live = 0;
  std::int64_t reserved = 0;
  std::int64_t foreign = 0;
  bool expandable = false;
};

Contents ContentsOf(int device);

// How much of `range` is covered by `extents`, which are sorted by address.
inline std::int64_t BytesIn(const format::Extent& range, std::span<format::Extent> extents) {
  std::int64_t bytes = 0;
  for (const format::Extent& extent : format::BlocksIn(range, extents)) {
    bytes += std::min(extent.end(), range.end()) - std::max(extent.address, range.address);
  }
  return bytes;
}

}  // namespace memtrace::cuda
