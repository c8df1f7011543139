#include "shim/trace/ledger.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace memtrace::shim {

static_assert(sizeof(Block) == 72);

bool Ledger::AddSlot() {
  if (blocks_.size() == std::numeric_limits<std::int32_t>::max()) return false;
  if (blocks_.size() == buckets_.size()) {
    PageVector<std::uint32_t> larger;
    if (!larger.Resize(std::max<std::size_t>(buckets_.size() * 2, 4096))) return false;
    buckets_ = std::move(larger);
    ForEachBlock([this](Block& block) { block.next = std::exchange(BucketOf(block.address), SlotOf(block) + 1); });
  }
  if (!blocks_.Push({})) return false;
  first_free_ = static_cast<std::uint32_t>(blocks_.size());
  return true;
}

}  // namespace memtrace::shim
