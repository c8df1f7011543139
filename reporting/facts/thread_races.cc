#include "reporting/facts/thread_races.h"

namespace memtrace {

void ThreadRaces::Consider(const Block& block) {
  const Birth birth = births_.Get(block.index);
  if (!format::IsOwnTensor(block.kind) || birth.allocation == 0 || block.parameter() || state_.shutting_down) return;
  const Context& context = state_.context(block.context);
  // Without Python's frames no block has a stack. The first entry of the table stands for none.
  const bool by_helper = context.stack == 0 && birth.thread != state_.info.pid && !state_.info.python.empty() &&
                         state_.definitions.files.size() > 1;
  // A card's backward pass runs on a thread of its own, but the caller waits for it.
  const bool in_turn = block.device != format::kCpuDevice && (state_.backward_depth > 0 || context.in_backward());
  Device& device = devices_[block.device + 1];
  if (in_turn || (birth.thread == state_.thread && !by_helper) || device.allocations - birth.allocation >= kBriefLife)
    return;
  for (std::uint64_t i = birth.allocation; i <= device.allocations; ++i) device.recent[i % kBriefLife] -= block.size;
  device.largest_block = std::max(device.largest_block, block.size);
}

ThreadTiming ThreadRaces::Of(int ordinal) const {
  const Device device = devices_.Get(ordinal + 1);
  const Level& level = state_.level(ordinal, format::Gauge::kOwnTensors);
  if (device.largest_block == 0 || level.seen_peak < level.peak) return {};
  return {level.peak - std::max(device.settled_peak, std::ranges::max(device.recent)), device.largest_block};
}

}  // namespace memtrace
