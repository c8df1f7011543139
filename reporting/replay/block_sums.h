// Keeps lists of blocks small where there are very many.
#pragma once

#include <vector>

#include "reporting/replay/events.h"

namespace memtrace {

// Makes one group of the blocks that a holding cannot tell apart. With `keep_keys`, blocks that have an address or an
// identity stay as they are.
void SumAlike(std::vector<Block>& blocks, bool keep_keys);

// Appends to a list of the blocks of one instant. A very long list is summed rather than grown.
inline void AppendOrSum(const Block& block, std::vector<Block>& blocks) {
  constexpr std::size_t kMany = std::size_t{1} << 16;
  if (blocks.size() == blocks.capacity() && blocks.size() >= kMany) [[unlikely]] {
    SumAlike(blocks, /*keep_keys=*/true);
    blocks.reserve(2 * blocks.size());
  }
  blocks.push_back(block);
}

}  // namespace memtrace
