// One process's changes of level, kept until they can be merged in order of time with those of the host's other
// processes. The replay runs ahead of that merge, so the blocks that it frees wait here too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "reporting/facts/categorizer.h"
#include "reporting/facts/host_level.h"
#include "reporting/facts/snapshot.h"
#include "reporting/replay/observer.h"

namespace memtrace {

// Does nothing until Begin.
class HostChanges final : public Observer {
 public:
  HostChanges(const ProcessState& state, const Categorizer& categorizer) : state_(state), categorizer_(categorizer) {}

  void Begin() { active_ = true; }
  void BeforeBlocksReplaced() override;
  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override {
    if (active_) Push(block, block.size);
  }
  void OnFree(const Block& block) override {
    if (!active_) return;
    Push(block, -block.size);
    if (block.is_tensor()) freed_.push_back({{block, categorizer_.label_of_freed()}, state_.now.tick});
  }
  void Push(const LevelChange& change) { changes_.push_back(change); }

  [[nodiscard]] std::size_t waiting() const { return changes_.size() - next_; }
  [[nodiscard]] const LevelChange& front() const { return changes_[next_]; }
  void Pop() { ++next_; }

  // Forgets what has been merged, but for the blocks that were alive at the host's peak so far. `peak_ticks` has this
  // process's tick at that peak for each device, the CPU first.
  void Settle(const SideTable<std::int64_t>& peak_ticks);
  // The tensors at the tick last given to Settle, once nothing is waiting.
  [[nodiscard]] Snapshot At(int device, Instant at) {
    return lookbacks_[device + 1].At(at, device, format::Gauge::kTensors, state_, categorizer_);
  }

 private:
  struct Freed {
    LabelledBlock block;
    std::int64_t tick = 0;
  };

  void Push(const Block& block, std::int64_t bytes);

  const ProcessState& state_;
  const Categorizer& categorizer_;
  bool active_ = false;
  std::vector<LevelChange> changes_;
  std::size_t next_ = 0;
  std::vector<Freed> freed_;
  SideTable<Lookback> lookbacks_;
};

}  // namespace memtrace
