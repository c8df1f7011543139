// What the hooks have seen of the C++ owners of each block. No Python object shows these, so a look asks here.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/base/digest.h"
#include "shim/core/tracer.h"

namespace memtrace::shim {

// Names an autograd node, well enough to find it among those of one graph. Never 0.
inline std::uint32_t NodeKey(std::uint64_t thread, std::uint64_t sequence) {
  return static_cast<std::uint32_t>(sequence + Mix(thread)) | 0x8000'0000U;
}

struct BlockTies {
  std::uint32_t birth;  // the low half of the block's, since slots are used again
  // The first and the latest node that saved the block, or that has it as a leaf.
  std::uint32_t first_node;
  std::uint32_t last_node;
  std::uint32_t cached_until;  // it is in autocast's cache until that has been cleared this often
  bool packed;                 // it was given to a saved-tensor hook
};

// Belongs to the lock.
struct Ties {
  // Null when there is no memory.
  BlockTies* Of(const Ledger& ledger, const Block& block) {
    const std::uint32_t slot = ledger.SlotOf(block);
    if (slot >= by_slot.size() && !by_slot.Resize(slot + 1)) return nullptr;
    const auto birth = static_cast<std::uint32_t>(block.birth);
    if (by_slot[slot].birth != birth) by_slot[slot] = {birth, 0, 0, 0, false};
    return &by_slot[slot];
  }

  void TieToNode(const Ledger& ledger, const Block& block, std::uint32_t node, bool packed) {
    BlockTies* tied = Of(ledger, block);
    if (tied == nullptr) return;
    if (tied->first_node == 0) tied->first_node = node;
    tied->last_node = node;
    tied->packed = tied->packed || packed;
  }

  PageVector<BlockTies> by_slot;
  std::uint32_t cache_clearings = 0;
  std::atomic<bool> autocast_was_used = false;  // set without the lock
};
MEMTRACE_SHARED Immortal<Ties> ties;

}  // namespace memtrace::shim
