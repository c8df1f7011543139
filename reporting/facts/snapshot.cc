#include "reporting/facts/snapshot.h"

#include <algorithm>
#include <cstddef>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace memtrace {

void SumAlike(std::vector<LabelledBlock>& blocks, bool keep_keys) {
  // A leak in a server can hold millions of shapes. Past this many kinds of block, the rest lose theirs.
  constexpr std::size_t kMostKinds = 50'000;
  absl::flat_hash_map<std::tuple<ContextId, ContextId, std::uint8_t, Categorizer::Label, format::Words>, std::size_t>
      places;
  std::size_t kept = 0;
  for (LabelledBlock& block : blocks) {
    std::size_t place = kept;
    if (places.size() >= kMostKinds) block.description.shape = {};
    if (!keep_keys || block.key == 0) {
      place =
          places
              .try_emplace(
                  {block.context, block.saved_at, block.marks, block.label, format::WordsOf(block.description)}, kept)
              .first->second;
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

void AppendOrSum(const LabelledBlock& block, std::vector<LabelledBlock>& blocks) {
  constexpr std::size_t kMany = std::size_t{1} << 16;
  if (blocks.size() == blocks.capacity() && blocks.size() >= kMany) [[unlikely]] {
    SumAlike(blocks, /*keep_keys=*/true);
    blocks.reserve(2 * blocks.size());
  }
  blocks.push_back(block);
}

Snapshot Lookback::At(Instant at, int device, format::Gauge gauge, const ProcessState& state,
                      const Categorizer& categorizer) const {
  Snapshot snapshot{device, gauge, at};
  if (tick_ == at.tick) snapshot.blocks = gone_;
  state.ForEachLive([&](const Block& block) {
    if (block.device == device && block.CountsIn(gauge) && block.born.tick <= at.tick)
      AppendOrSum({block, categorizer.LabelOf(block)}, snapshot.blocks);
  });
  return snapshot;
}

}  // namespace memtrace
