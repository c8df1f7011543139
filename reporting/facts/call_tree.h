// Counts how often the program comes back to each line, which is how loops show in a trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/facts/code_roles.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A node is a stack: a line, reached through given callers. It is visited when a thread allocates or calls backward at
// or below it, and did so elsewhere the time before. So an inner loop of one line is one visit to that line.
//
// Which node starts a step is known only at the end. Until then, the visits of every node that might are
// timed, and the peaks between them are kept. When there are too many, fewer visits of the busiest nodes are timed.
class CallTree final : public Observer {
 public:
  using NodeId = std::uint32_t;
  static constexpr NodeId kRoot = 0;
  // Childless nodes that stand for the program's step marks, and for the ends of gaps in the trace.
  static constexpr NodeId kMarks = 1;
  static constexpr NodeId kGaps = 2;

  // Ids follow the order of first visits, so a parent's is less than its children's.
  struct Node {
    NodeId parent = kRoot;
    std::uint32_t depth = 0;
    StackId stack = 0;
    Zone zone = Zone::kPlain;
    std::int64_t visits = 0;
    Nanos first = 0;

    // Of this very stack, without those below it.
    Nanos last = 0;
    std::int64_t allocations = 0;
    std::int64_t missed_allocations = 0;  // in gaps
    std::int64_t bytes = 0;
    std::int64_t backward_calls = 0;
    std::int64_t repeated_backward_calls = 0;  // with no module run since the one before
    std::int64_t saved_and_used = 0;           // blocks that were saved for backward, and freed by it
    std::int64_t saved_and_dropped = 0;

    // A loop around a single stack never leaves it. These two nodes, which are no one's children, count its allocations
    // and the times that their sizes start over.
    NodeId each_allocation = kRoot;
    NodeId each_size_cycle = kRoot;
    // The same for a model that seems to be called once: the times that it starts again with all it made freed.
    NodeId each_fresh_start = kRoot;
    NodeId first_below = kRoot;
    std::int64_t live_before = 0;
    std::int64_t first_size = 0;
    std::int64_t last_size = 0;
    bool is_counter = false;

    NodeId model_call = kRoot;  // the outermost module call at or above this
    bool is_timed = false;
    std::int64_t stride = 1;  // a power of two: every stride-th visit is a timed visit
  };

  struct TimedVisit {
    Nanos time = 0;
    std::int64_t marks = 0;  // step marks so far, gaps included
    std::int64_t visit = 0;  // from 0
    NodeId node = kRoot;
  };

  // peaks[i] is the most tensor bytes from timed visit i to the next.
  struct DevicePeaks {
    int device = format::kCpuDevice;
    std::vector<std::int64_t> peaks;
    // Of the latest turn that may be multiplied.
    std::int64_t before_turn = 0;
    std::int64_t turn_peak = 0;
  };

  static constexpr std::size_t kMostTimedVisits = 1 << 18;

  CallTree(const ProcessState& state, CodeRoles& roles, std::size_t most_timed = kMostTimedVisits);

  void OnPreamble(const Preamble& preamble) override;
  void BeforeLastTurn() override;
  void OnRepeats(const Repeats& repeats) override;
  void OnAlloc(const Block& block) override;
  void OnSaved(const Block& block) override;
  void OnFree(const Block& block) override {
    if (block.saved()) OnSavedBlockFreed(block);
  }
  void OnBackwardBegin(ContextId context) override;
  void OnStepMark() override;
  // Brings Node::missed_allocations up to date.
  void CountMissed();

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  // Since BeforeLastTurn.
  [[nodiscard]] std::int64_t VisitsInTurn(NodeId id) const {
    return nodes_[id].visits - (id < before_turn_.size() ? before_turn_[id].visits : 0);
  }
  [[nodiscard]] const std::vector<TimedVisit>& timed_visits() const { return timed_; }
  [[nodiscard]] const std::vector<DevicePeaks>& peaks() const { return peaks_; }
  // When each parameter was first saved for backward.
  [[nodiscard]] const std::vector<Nanos>& first_uses() const { return first_uses_; }

 private:
  void OnSavedBlockFreed(const Block& block);
  NodeId NodeOf(StackId stack);
  NodeId AddNode(StackId stack);
  NodeId MoveTo(StackId stack);
  void Visit(NodeId id);
  void VisitCounter(NodeId owner, NodeId Node::*counter);
  void CountWithinStack(NodeId id, std::int64_t size);
  void CountWithinModel(NodeId id, const Block& block);
  [[nodiscard]] bool MayStartSteps(const Node& node) const;
  void TimeVisit(NodeId id, std::int64_t visit);
  void Thin();
  DevicePeaks& PeaksOf(int device);

  const ProcessState& state_;
  CodeRoles& roles_;
  std::size_t most_timed_;
  std::vector<Node> nodes_;
  SideTable<NodeId> node_of_stack_;
  SideTable<std::int64_t> seen_;  // allocations by ContextId
  std::vector<Node> before_turn_;
  SideTable<std::int64_t> seen_before_turn_;
  std::vector<TimedVisit> timed_;
  std::vector<DevicePeaks> peaks_;
  std::vector<Nanos> first_uses_;
  NodeId backward_ = kRoot;  // where the latest backward call was made
  bool module_ran_ = false;  // since then

  // The nodes from the root to where a thread was last, by depth.
  std::vector<NodeId> path_ = {kRoot};
  std::int32_t thread_ = 0;
  absl::flat_hash_map<std::int32_t, std::vector<NodeId>> other_paths_;
};

}  // namespace memtrace
