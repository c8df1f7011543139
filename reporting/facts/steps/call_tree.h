// Counts how often the program comes back to each line and calls each module, which is how loops show in a trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/facts/code_roles.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A node is a stack: a line, reached through given callers. A line is visited when a thread allocates, calls a module
// or calls backward at or below it, and did so elsewhere the time before. So an inner loop of one line is one visit to
// that line. The call of an outermost module is a node too, and each recorded call is a visit to it.
//
// Which node starts a step is known only at the end. Until then a log has the visits to every node that might, and the
// peaks between them. When it is full, it keeps only every so many of the older visits to the busiest nodes.
class CallTree final : public Observer {
 public:
  using NodeId = std::uint32_t;
  static constexpr NodeId kRoot = 0;  // also stands for no node
  // Childless nodes that stand for the program's step marks, and for the ends of gaps in the trace.
  static constexpr NodeId kMarks = 1;
  static constexpr NodeId kGaps = 2;

  // Ids follow the order of first visits, so a parent's is less than its children's.
  struct Node {
    NodeId parent = kRoot;
    std::uint32_t depth = 0;
    StackId stack = 0;
    Zone zone = Zone::kPlain;
    bool is_call = false;       // the frame of a module's __call__
    bool is_counter = false;    // see below
    bool only_updates = false;  // it and all below it are an optimizer's own code, with no closure
    NodeId model = kRoot;       // the outermost node at or above this that is a module's code
    NodeId call = kRoot;        // the outermost call at or above this
    std::int64_t visits = 0;
    Instant first{};
    Nanos last_visit = 0;

    // Of this very stack, without those below it.
    Instant last{};
    std::int64_t allocations = 0;
    std::int64_t missed_allocations = 0;  // in gaps
    std::int64_t bytes = 0;
    bool makes_input = false;
    std::int64_t backward_calls = 0;
    std::int64_t repeated_backward_calls = 0;  // with no module run since the one before
    std::int64_t saved_and_used = 0;           // blocks that were saved for backward, and freed by it
    std::int64_t saved_and_dropped = 0;

    // Of a call.
    bool is_recorded = false;  // the trace has a row for each call
    LayerId first_layer = 0;
    LayerId last_layer = 0;
    std::int64_t layer_changes = 0;  // visits with another layer than the one before

    // A counter is a node that is no one's child, and that counts something else than its parent's visits.
    NodeId each_first_layer = kRoot;  // of a call: the calls of the same module as the first
    NodeId each_run = kRoot;          // of a line: every time that it ran, also right after itself
    NodeId each_cycle = kRoot;        // where runs are not recorded: the times that its blocks start over
    std::int64_t runs_before_visit = 0;
    bool ran_once_in_a_visit = false;

    // So many of its first visits came with its parent's, and are in the log only as those.
    std::int64_t with_parent = 0;
    std::int64_t stride = 1;      // a power of two: the log keeps every stride-th visit
    std::size_t gaps_before = 0;  // its latest visit
  };

  struct Visit {
    Nanos time = 0;
    EventNumber event = 0;    // the first that belongs to the visit
    std::int64_t number = 0;  // from 0
    NodeId node = kRoot;
    bool follows_gap = false;  // it is the node's first since a gap, and always stays in the log
  };

  using CallCounts = absl::flat_hash_map<StackId, std::int64_t>;  // by the stack of the calling line

  // Counts over the whole process at the end of a gap.
  struct GapEnd {
    std::int64_t missed_events = 0;
    std::int64_t marks = 0;
    CallCounts calls;
  };

  // peaks[i] is the most tensor bytes from visit i of the log to the next.
  struct DevicePeaks {
    int device = format::kCpuDevice;
    std::vector<std::int64_t> peaks;
    // Of the latest turn that may be multiplied.
    std::int64_t before_turn = 0;
    std::int64_t turn_peak = 0;
  };

  CallTree(const ProcessState& state, CodeRoles& roles);

  void OnPreamble(const Preamble& preamble) override;
  void BeforeLastTurn() override;
  void OnRepeats(const Repeats& repeats) override;
  void OnAlloc(const Block& block) override;
  void OnFree(const Block& block) override {
    if (block.saved()) OnSavedBlockFreed(block);
  }
  void OnModuleCall(ContextId context, LayerId layer) override;
  void OnUpdate(ContextId context) override;
  void OnBackwardBegin(ContextId context) override;
  void OnStepMark() override;
  // Brings Node::missed_allocations up to date.
  void CountMissed();

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Visit>& log() const { return log_; }
  [[nodiscard]] const std::vector<GapEnd>& gaps() const { return gaps_; }  // by Visit::number of kGaps
  [[nodiscard]] const std::vector<DevicePeaks>& peaks() const { return peaks_; }
  // How many gaps follow some detail. Each of those may cut a step in two.
  [[nodiscard]] std::int64_t cuts() const { return cuts_; }
  // Since BeforeLastTurn.
  [[nodiscard]] std::int64_t VisitsInTurn(NodeId id) const {
    return nodes_[id].visits - (id < before_turn_.size() ? before_turn_[id].visits : 0);
  }
  // The places in the log of a node's visits, and of the gaps.
  [[nodiscard]] std::vector<std::size_t> VisitsAndGaps(NodeId id) const;
  // The event of the last visit in the log by that time. It lies in the same step.
  [[nodiscard]] EventNumber EventAt(Nanos time) const;
  // Of each recorded call, with those in gaps.
  [[nodiscard]] CallCounts CountCalls() const;
  // All optimizer updates of the lines that made one in this span.
  [[nodiscard]] std::int64_t UpdatesFrom(TimeSpan span) const;

 private:
  // For guessing where a line or a call that is never left starts over.
  struct Cycle {
    using Key = std::tuple<StackId, LayerId, std::int64_t>;
    Key first;
    Key last;
    std::int64_t live_before = 0;
    bool all_alike = true;
  };

  void OnSavedBlockFreed(const Block& block);
  NodeId NodeOf(StackId stack);
  NodeId AddNode(StackId stack);
  [[nodiscard]] bool IsCall(StackId stack) const;
  void MoveTo(NodeId target, LayerId layer, EventNumber event);
  void Count(NodeId id, EventNumber event);
  void CountCall(NodeId id, LayerId layer, EventNumber event);
  void CountOn(NodeId owner, NodeId Node::*counter, EventNumber event);
  void CountRun(NodeId id, const Block& block);
  void GuessRun(NodeId id, StackId stack, const Block& block);
  [[nodiscard]] bool MayStartSteps(NodeId id) const;
  void Log(const Visit& visit);
  void ThinLog();
  DevicePeaks& PeaksOf(int device);

  const ProcessState& state_;
  CodeRoles& roles_;
  std::vector<Node> nodes_;
  SideTable<NodeId> node_of_stack_;
  SideTable<std::int64_t> seen_;  // allocations by ContextId
  std::vector<Node> before_turn_;
  SideTable<std::int64_t> seen_before_turn_;
  std::vector<Visit> log_;
  std::size_t most_logged_ = 1 << 18;
  std::vector<GapEnd> gaps_;
  std::int64_t cuts_ = 0;
  bool after_gap_ = false;  // nothing has moved since one
  std::vector<DevicePeaks> peaks_;
  absl::flat_hash_map<NodeId, NodeId> call_of_line_;
  absl::flat_hash_map<NodeId, Cycle> cycles_;
  absl::flat_hash_map<ContextId, TimeSpan> updates_;  // from the first to the latest
  NodeId backward_ = kRoot;                           // where the latest backward call was made
  bool module_ran_ = false;                           // since then

  // The nodes from the root to where a thread was last, by depth.
  std::vector<NodeId> path_ = {kRoot};
  std::int32_t thread_ = 0;
  absl::flat_hash_map<std::int32_t, std::vector<NodeId>> other_paths_;
};

}  // namespace memtrace
