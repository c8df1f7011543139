#include "reporting/facts/call_tree.h"

#include <algorithm>
#include <utility>

namespace memtrace {
namespace {

// Threads that have ended are forgotten wholesale past this many.
constexpr std::size_t kMostThreadsKept = 4096;

}  // namespace

CallTree::CallTree(const ProcessState& state, CodeRoles& roles, std::size_t most_timed)
    : state_(state), roles_(roles), most_timed_(most_timed), nodes_(kGaps + 1), timed_(1) {
  nodes_[kMarks].is_counter = nodes_[kGaps].is_counter = true;
}

CallTree::NodeId CallTree::NodeOf(StackId stack) {
  const NodeId known = node_of_stack_.Get(stack);
  return known != kRoot ? known : AddNode(stack);
}

CallTree::NodeId CallTree::AddNode(StackId stack) {
  std::vector<StackId> missing;
  for (; stack != 0 && node_of_stack_.Get(stack) == kRoot; stack = state_.definitions.stacks[stack].parent) {
    missing.push_back(stack);
  }
  NodeId parent = node_of_stack_.Get(stack);
  for (auto next = missing.rbegin(); next != missing.rend(); ++next) {
    const auto id = static_cast<NodeId>(nodes_.size());
    Node node{.parent = parent, .depth = nodes_[parent].depth + 1, .stack = *next, .zone = roles_.ZoneOf(*next)};
    node.first = state_.now.time;
    node.model_call = nodes_[parent].model_call;
    if (node.model_call == kRoot && node.zone == Zone::kModule) node.model_call = id;
    nodes_.push_back(node);
    node_of_stack_[*next] = parent = id;
  }
  return parent;
}

// Lines inside a model count only while the loop around the model cannot be seen from outside it.
bool CallTree::MayStartSteps(const Node& node) const {
  if (node.model_call != kRoot) return node.parent < node.model_call || nodes_[node.model_call].visits <= 1;
  const Zone caller = nodes_[node.parent].zone;
  return caller == Zone::kPlain || (caller == Zone::kLoader && state_.info.worker);
}

CallTree::NodeId CallTree::MoveTo(StackId stack) {
  if (state_.thread != thread_) [[unlikely]] {
    if (other_paths_.size() > kMostThreadsKept) other_paths_.clear();
    other_paths_[thread_].swap(path_);
    thread_ = state_.thread;
    path_.swap(other_paths_[thread_]);
    if (path_.empty()) path_ = {kRoot};
  }
  const NodeId target = NodeOf(stack);
  path_.resize(nodes_[target].depth + 1, kRoot);
  for (NodeId id = target; path_[nodes_[id].depth] != id;) {
    Node& node = nodes_[id];
    path_[node.depth] = id;
    // Only where two paths part can a loop be told from its caller.
    const bool parts_here = path_[node.depth - 1] == node.parent;
    node.is_timed = (node.is_timed || parts_here) && MayStartSteps(node);
    Visit(id);
    id = node.parent;
  }
  return target;
}

void CallTree::Visit(NodeId id) {
  Node& node = nodes_[id];
  const std::int64_t visit = node.visits++;
  if (visit == 0 ? node.model_call == kRoot || node.model_call == id || node.is_timed
                 : node.is_timed && (visit & (node.stride - 1)) == 0) {
    TimeVisit(id, visit);
  }
}

void CallTree::VisitCounter(NodeId owner, NodeId Node::*counter) {
  if (nodes_[owner].*counter == kRoot) {
    nodes_[owner].*counter = static_cast<NodeId>(nodes_.size());
    nodes_.push_back({.parent = owner, .stack = nodes_[owner].stack, .first = state_.now.time, .is_counter = true});
    nodes_.back().is_timed = true;
  }
  Visit(nodes_[owner].*counter);
  nodes_[nodes_[owner].*counter].last = state_.now.time;
}

void CallTree::CountWithinStack(NodeId id, std::int64_t size) {
  Node& node = nodes_[id];
  if (node.allocations == 1) node.first_size = size;
  const bool starts_over = size == node.first_size && node.last_size != size;
  const bool never_left = node.visits == 1;
  node.last_size = size;
  if (starts_over) VisitCounter(id, &Node::each_size_cycle);
  if (never_left) VisitCounter(id, &Node::each_allocation);
}

void CallTree::CountWithinModel(NodeId id, const Block& block) {
  const NodeId call = nodes_[id].model_call;
  const std::int64_t before = state_.level(block.device, format::Gauge::kTensors).live - block.size;
  if (nodes_[call].first_below == kRoot) {
    nodes_[call].first_below = id;
    nodes_[call].live_before = before;
  }
  if (nodes_[call].first_below == id && before <= nodes_[call].live_before) VisitCounter(call, &Node::each_fresh_start);
}

void CallTree::OnAlloc(const Block& block) {
  if (!block.is_tensor() && block.gauge() != format::Gauge::kBorrowed) return;
  const Role role = roles_.Of(block.context);
  if (role.in_backward) {
    nodes_[backward_].last = state_.now.time;
  } else if (role.stack != 0) {
    ++seen_[block.context];
    const NodeId id = MoveTo(role.stack);
    Node& node = nodes_[id];
    node.last = state_.now.time;
    ++node.allocations;
    node.bytes += block.size;
    const bool sets_up = node.zone == Zone::kBuild || node.zone == Zone::kLoad || node.zone == Zone::kOptimizer;
    const bool in_model = node.model_call != kRoot;
    module_ran_ = module_ran_ || in_model;
    if (!sets_up && nodes_[in_model ? node.model_call : id].visits <= 1) {
      CountWithinStack(id, block.size);
      if (in_model && block.is_tensor()) CountWithinModel(id, block);
    }
  }
  if (block.is_tensor()) {
    DevicePeaks& device = PeaksOf(block.device);
    const std::int64_t live = state_.level(block.device, format::Gauge::kTensors).live;
    device.peaks.back() = std::max(device.peaks.back(), live);
    device.turn_peak = std::max(device.turn_peak, live);
  }
}

void CallTree::OnSaved(const Block& block) {
  constexpr std::size_t kMaxUses = 1 << 16;
  // An input that requires a gradient is marked as a parameter too, but it is no older than the model's first run.
  if (block.parameter() && first_uses_.size() < kMaxUses &&
      (first_uses_.empty() || block.born.time <= first_uses_[0])) {
    first_uses_.push_back(state_.now.time);
  }
}

void CallTree::OnSavedBlockFreed(const Block& block) {
  Node& node = nodes_[node_of_stack_.Get(roles_.Of(block.context).stack)];
  ++(state_.backward_depth > 0 ? node.saved_and_used : node.saved_and_dropped);
}

void CallTree::OnBackwardBegin(ContextId context) {
  const Role role = roles_.Of(context);
  if (role.in_backward || role.stack == 0) return;
  backward_ = MoveTo(role.stack);
  ++nodes_[backward_].backward_calls;
  if (!std::exchange(module_ran_, false)) ++nodes_[backward_].repeated_backward_calls;
  nodes_[backward_].last = state_.now.time;
}

void CallTree::OnStepMark() {
  Node& marks = nodes_[kMarks];
  if (marks.visits++ == 0) marks.first = state_.now.time;
  marks.last = state_.now.time;
  const std::int64_t visit = state_.counts.step_marks - 1;
  if ((visit & (marks.stride - 1)) == 0) TimeVisit(kMarks, visit);
}

void CallTree::OnPreamble(const Preamble& preamble) {
  if (preamble.gap == nullptr) return;
  // A gap's timed visit says how many events were missed up to its end.
  nodes_[kGaps].allocations += preamble.gap->missed.events;
  ++nodes_[kGaps].visits;
  TimeVisit(kGaps, nodes_[kGaps].allocations);
  if (state_.counts.step_marks > 0) nodes_[kMarks].last = std::max(nodes_[kMarks].last, preamble.gap->begin);
}

void CallTree::BeforeLastTurn() {
  before_turn_ = nodes_;
  seen_before_turn_ = seen_;
  for (DevicePeaks& device : peaks_) {
    device.turn_peak = device.before_turn = state_.level(device.device, format::Gauge::kTensors).live;
  }
}

void CallTree::OnRepeats(const Repeats& repeats) {
  for (std::size_t id = 0; id < before_turn_.size(); ++id) {
    Node& node = nodes_[id];
    const Node& before = before_turn_[id];
    for (const auto count : {&Node::visits, &Node::allocations, &Node::bytes, &Node::backward_calls,
                             &Node::repeated_backward_calls, &Node::saved_and_used, &Node::saved_and_dropped}) {
      repeats.Multiply(node.*count, before.*count);
    }
    if (node.last != before.last) node.last += repeats.duration;
  }
  for (ContextId context = 0; context < seen_.size(); ++context) {
    repeats.Multiply(seen_[context], seen_before_turn_.Get(context));
  }
  for (DevicePeaks& device : peaks_) {
    // The level has grown by the same amount in each turn, and in the one that was played.
    const std::int64_t grown = state_.level(device.device, format::Gauge::kTensors).live - device.before_turn;
    device.peaks.back() = std::max(device.peaks.back(), device.turn_peak + repeats.Of(grown / (repeats.turns + 1)));
  }
}

void CallTree::CountMissed() {
  for (Node& node : nodes_) node.missed_allocations = 0;
  for (ContextId context = 1; context < seen_.size(); ++context) {
    if (seen_[context] == 0) continue;
    const std::int64_t missed = state_.context_allocations.Get(context) - seen_[context];
    nodes_[NodeOf(roles_.Of(context).stack)].missed_allocations += std::max<std::int64_t>(missed, 0);
  }
}

CallTree::DevicePeaks& CallTree::PeaksOf(int device) {
  for (DevicePeaks& known : peaks_) {
    if (known.device == device) return known;
  }
  return peaks_.emplace_back(DevicePeaks{device, std::vector<std::int64_t>(timed_.size())});
}

void CallTree::TimeVisit(NodeId id, std::int64_t visit) {
  if (timed_.size() >= most_timed_) Thin();
  timed_.push_back({.time = state_.now.time, .marks = state_.counts.step_marks, .visit = visit, .node = id});
  for (DevicePeaks& device : peaks_) device.peaks.push_back(state_.level(device.device, format::Gauge::kTensors).live);
}

void CallTree::Thin() {
  std::vector<std::size_t> counts(nodes_.size());
  for (const TimedVisit& timed : timed_) ++counts[timed.node];
  counts[kGaps] = 0;
  const std::size_t most = std::ranges::max(counts);
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    if (counts[id] > std::max<std::size_t>(most / 2, 1) && nodes_[id].stride < (std::int64_t{1} << 60)) {
      nodes_[id].stride *= 2;
    }
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < timed_.size(); ++i) {
    const bool keep = (timed_[i].visit & (nodes_[timed_[i].node].stride - 1)) == 0;
    if (keep) timed_[kept++] = timed_[i];
    for (DevicePeaks& device : peaks_) {
      device.peaks[kept - 1] = keep ? device.peaks[i] : std::max(device.peaks[kept - 1], device.peaks[i]);
    }
  }
  timed_.resize(kept);
  for (DevicePeaks& device : peaks_) device.peaks.resize(kept);
  // With as many nodes as timed visits there is nothing to drop, and trying again at once would be quadratic.
  if (kept > most_timed_ - most_timed_ / 16) most_timed_ += most_timed_ / 4 + 1;
}

}  // namespace memtrace
