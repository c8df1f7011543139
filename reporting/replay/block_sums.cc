#include "reporting/replay/block_sums.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace memtrace {

void SumAlike(std::vector<Block>& blocks, bool keep_keys) {
  absl::flat_hash_map<std::tuple<ContextId, ContextId, std::uint8_t, std::uint32_t>, std::size_t> places;
  std::size_t kept = 0;
  for (const Block& block : blocks) {
    std::size_t place = kept;
    if (!keep_keys || block.key == 0) {
      place = places.try_emplace({block.context, block.saved_at, block.marks, block.label}, kept).first->second;
    }
    if (place == kept) {
      blocks[kept++] = block;
      continue;
    }
    Block& sum = blocks[place];
    sum.size += block.size;
    sum.count += block.count;
    sum.born.time = std::min(sum.born.time, block.born.time);
    sum.youngest = std::max(sum.youngest, block.youngest);
    sum.grouped = true;
  }
  blocks.resize(kept);
}

}  // namespace memtrace
