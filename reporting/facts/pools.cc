#include "reporting/facts/pools.h"

#include <algorithm>
#include <iterator>

namespace memtrace {

void PoolPeaks::Sum::Change(std::int64_t bytes) {
  live = std::max<std::int64_t>(live + bytes, 0);
  peak = std::max(peak, live);
}

PoolPeaks::Pool* PoolPeaks::PoolOfSegment(const Block& segment) {
  const format::Placement& placement = state_.context(segment.context).placement;
  if (segment.kind != format::Kind::kSegment || placement.pool_kind == format::PoolKind::kOrdinary) return nullptr;
  return &pools_[{segment.device, placement.pool_kind, placement.pool_stack}];
}

PoolPeaks::Pool* PoolPeaks::PoolOfTensor(const Block& tensor) {
  const auto after = segments_.upper_bound(tensor.key);
  if (after == segments_.begin() || tensor.grouped) return nullptr;
  const auto& [address, home] = *std::prev(after);
  return tensor.key - address < home.size ? home.pool : nullptr;
}

void PoolPeaks::Add(const Block& block) {
  if (block.is_tensor()) {
    if (Pool* pool = PoolOfTensor(block)) pool->tensors.Change(block.size);
  } else if (Pool* pool = PoolOfSegment(block)) {
    pool->reserved.Change(block.size);
    if (!block.grouped && block.key > 0) segments_[block.key] = {block.size, pool};
  }
}

void PoolPeaks::Remove(const Block& block) {
  if (block.is_tensor()) {
    if (Pool* pool = PoolOfTensor(block)) pool->tensors.Change(-block.size);
  } else if (Pool* pool = PoolOfSegment(block)) {
    pool->reserved.Change(-block.size);
    segments_.erase(block.key);
  }
}

void PoolPeaks::Recount() {
  segments_.clear();
  for (auto& [key, pool] : pools_) pool.reserved.live = pool.tensors.live = 0;
  for (const bool tensors : {false, true}) {
    state_.ForEachLive([&](const Block& block) {
      if (block.device != format::kCpuDevice && block.is_tensor() == tensors) Add(block);
    });
  }
}

std::vector<PoolPeak> PoolPeaks::Of(int device, Sites& sites) const {
  std::vector<PoolPeak> peaks;
  for (const auto& [key, pool] : pools_) {
    const auto& [card, kind, stack] = key;
    if (card == device) peaks.push_back({kind, sites.OfStack(stack), pool.reserved.peak, pool.tensors.peak});
  }
  std::ranges::stable_sort(peaks, std::greater(), &PoolPeak::reserved_bytes);
  return peaks;
}

}  // namespace memtrace
