#include "reporting/replay/live_blocks.h"

#include <algorithm>

namespace memtrace {

Block LiveBlocks::RemoveFrom(Block& group, std::int64_t size) {
  Block one = group;
  one.size = group.count == 1 ? group.size : size;
  one.count = 1;
  Lower(one);
  group.size -= one.size;
  if (--group.count == 0) --live_groups_;
  return one;
}

void LiveBlocks::RemoveAll() {
  state_.ForEachLive([&](const Block& block) { Lower(block); });
  state_.blocks_.clear();
  slots_ = {};
  groups_ = {};
  live_groups_ = 0;
}

void LiveBlocks::Reissue() {
  for (Block& block : state_.blocks_) block.born.tick = state_.now.tick;
}

void LiveBlocks::AdoptTotals(int device, format::Gauge gauge, const Level& totals) {
  Name(device);
  Level& level = state_.device_at(device).levels[static_cast<std::size_t>(gauge)];
  if (totals.peak > level.peak) {
    level.peak = totals.peak;
    level.peak_time = totals.peak_time;
  }
  level.allocations = std::max(level.allocations, totals.allocations);
  level.allocated_bytes = std::max(level.allocated_bytes, totals.allocated_bytes);
}

}  // namespace memtrace
