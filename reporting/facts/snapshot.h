// The blocks that were alive at one instant, and how they are had without copying anything at that instant.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "reporting/facts/categorizer.h"
#include "reporting/replay/events.h"

namespace memtrace {

// A block, and the latest that was known of its purpose.
struct LabelledBlock : Block {
  Categorizer::Label label{};
};

struct Snapshot {
  int device = format::kCpuDevice;
  format::Gauge gauge = format::Gauge::kTensors;
  Instant at;
  std::vector<LabelledBlock> blocks;
};

// Makes one group of the blocks that a report cannot tell apart. With `keep_keys`, blocks that have an address or an
// identity stay as they are.
void SumAlike(std::vector<LabelledBlock>& blocks, bool keep_keys);

// Appends to the blocks of one instant. A very long list is summed rather than grown.
void AppendOrSum(const LabelledBlock& block, std::vector<LabelledBlock>& blocks);

// Looks back at an instant that only ever moves forward, such as the peak so far. It keeps the blocks that were alive
// then and have gone since. With the live blocks that were born by then, they make up that instant.
class Lookback {
 public:
  // For each block that goes after the instant `tick`.
  void Keep(const Block& block, Categorizer::Label label, std::int64_t tick) {
    if (block.born.tick > tick) return;
    if (std::exchange(tick_, tick) != tick) gone_.clear();
    AppendOrSum({block, label}, gone_);
  }

  [[nodiscard]] Snapshot At(Instant at, int device, format::Gauge gauge, const ProcessState& state,
                            const Categorizer& categorizer) const;

 private:
  std::int64_t tick_ = -1;
  std::vector<LabelledBlock> gone_;
};

}  // namespace memtrace
