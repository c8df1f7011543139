#include "reporting/facts/steps/call_tree.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "reporting/replay/live_blocks.h"
#include "reporting/util/thin.h"

namespace memtrace {
namespace {

// Threads that have ended are forgotten wholesale past this many.
constexpr std::size_t kMostThreadsKept = 4096;

}  // namespace

CallTree::CallTree(const ProcessState& state, CodeRoles& roles)
    : state_(state), roles_(roles), nodes_(kGaps + 1), log_(1) {
  nodes_[kMarks].is_counter = nodes_[kGaps].is_counter = true;
}

CallTree::NodeId CallTree::NodeOf(StackId stack) {
  const NodeId known = node_of_stack_.Get(stack);
  return known != kRoot ? known : AddNode(stack);
}

bool CallTree::IsCall(StackId stack) const {
  return state_.definitions.frames[state_.definitions.stacks[stack].frame].function.ends_with("_call_impl");
}

CallTree::NodeId CallTree::AddNode(StackId stack) {
  const Definitions& definitions = state_.definitions;
  std::vector<StackId> missing;
  for (; stack != 0 && node_of_stack_.Get(stack) == kRoot; stack = definitions.stacks[stack].parent) {
    missing.push_back(stack);
  }
  NodeId parent = node_of_stack_.Get(stack);
  for (auto next = missing.rbegin(); next != missing.rend(); ++next) {
    const auto id = static_cast<NodeId>(nodes_.size());
    const Node& outer = nodes_[parent];
    Node node{.parent = parent, .depth = outer.depth + 1, .stack = *next, .zone = roles_.ZoneOf(*next)};
    node.is_call = node.zone == Zone::kModule && !outer.is_call && IsCall(*next);
    // A compiled or a skipped call leaves __call__ by another line than a plain one, and is the same call.
    if (const NodeId call = node.is_call ? call_of_line_.try_emplace(parent, id).first->second : id; call != id) {
      node_of_stack_[*next] = parent = call;
      continue;
    }
    node.model = outer.model == kRoot && node.zone == Zone::kModule ? id : outer.model;
    node.call = outer.call == kRoot && node.is_call ? id : outer.call;
    node.first = state_.now;
    node.only_updates = node.zone == Zone::kOptimizer;
    for (NodeId above = parent; !node.only_updates && nodes_[above].only_updates; above = nodes_[above].parent) {
      nodes_[above].only_updates = false;
    }
    nodes_.push_back(node);
    node_of_stack_[*next] = parent = id;
  }
  return parent;
}

// `layer` is the module that is running, and `event` the first one that belongs to the new place.
void CallTree::MoveTo(NodeId target, LayerId layer, EventNumber event) {
  if (state_.thread != thread_) [[unlikely]] {
    if (other_paths_.size() > kMostThreadsKept) other_paths_.clear();
    other_paths_[thread_].swap(path_);
    thread_ = state_.thread;
    path_.swap(other_paths_[thread_]);
    if (path_.empty()) path_ = {kRoot};
  }
  path_.resize(nodes_[target].depth + 1, kRoot);
  std::size_t depth = path_.size();
  for (NodeId id = target; path_[depth - 1] != id; id = nodes_[id].parent) path_[--depth] = id;
  // The thread may have come to these lines at any time in the gap.
  if (std::exchange(after_gap_, false)) return;
  for (; depth < path_.size(); ++depth) {
    const NodeId id = path_[depth];
    if (!nodes_[id].is_call) {
      Count(id, event);
    } else if (!nodes_[id].is_recorded) {
      CountCall(id, layer, event);
    }
  }
}

// Lines inside a model, and an optimizer's loop over the weights, count only until a loop around them has been seen.
inline bool CallTree::MayStartSteps(NodeId id) const {
  if (nodes_[id].is_counter) id = nodes_[id].parent;
  const Node& node = nodes_[id];
  if (const Node& parent = nodes_[node.parent]; parent.only_updates && parent.visits > 1) return false;
  return node.model == kRoot || node.model == id || node.call == id || nodes_[node.model].visits <= 1;
}

void CallTree::Count(NodeId id, EventNumber event) {
  Node& node = nodes_[id];
  const Node& parent = nodes_[node.parent];
  const std::int64_t number = node.visits++;
  node.last_visit = state_.now.time;
  if (!MayStartSteps(id)) return;
  const bool follows_gap = std::exchange(node.gaps_before, gaps_.size()) != gaps_.size();
  const bool with_parent = node.with_parent == number && parent.visits == node.visits &&
                           parent.last_visit == node.last_visit && MayStartSteps(node.parent);
  node.with_parent += with_parent ? 1 : 0;
  if (!with_parent || follows_gap) Log({state_.now.time, event, number, id, follows_gap});
}

void CallTree::CountCall(NodeId id, LayerId layer, EventNumber event) {
  Count(id, event);
  Node& node = nodes_[id];
  if (node.visits == 1) node.first_layer = node.last_layer = layer;
  node.layer_changes += std::exchange(node.last_layer, layer) != layer ? 1 : 0;
  if (layer == node.first_layer) CountOn(id, &Node::each_first_layer, event);
}

void CallTree::CountOn(NodeId owner, NodeId Node::*counter, EventNumber event) {
  if (nodes_[owner].*counter == kRoot) {
    nodes_[owner].*counter = static_cast<NodeId>(nodes_.size());
    nodes_.push_back({.parent = owner, .stack = nodes_[owner].stack, .is_counter = true, .first = state_.now});
  }
  Count(nodes_[owner].*counter, event);
}

// The library says of each block whether its line has started over.
inline void CallTree::CountRun(NodeId id, const Block& block) {
  Node& node = nodes_[id];
  if (node.last_visit == state_.now.time) {
    const std::int64_t runs = nodes_[node.each_run].visits;
    node.ran_once_in_a_visit |= runs - std::exchange(node.runs_before_visit, runs) == 1;
  } else if ((state_.context(block.context).flags & format::kContextStartsOver) == 0) {
    return;
  }
  CountOn(id, &Node::each_run, block.born.event);
}

// For an older trace, or a program without Python. A line or a call starts over when it makes its first block again,
// after other blocks or with all that it made freed. Failing that, each block may be a run.
void CallTree::GuessRun(NodeId id, StackId stack, const Block& block) {
  if (nodes_[id].visits > 1 || block.description.use == format::Use::kScratch) return;
  const LayerId layer = block.description.layer;
  const Cycle::Key key(stack, layer, layer != 0 ? 0 : block.size);
  const std::int64_t before = state_.level(block.device, block.gauge()).live - block.size;
  Cycle& cycle = cycles_.try_emplace(id, Cycle{.first = key, .last = {}, .live_before = before}).first->second;
  const bool all_freed = nodes_[id].is_call && before <= cycle.live_before;
  const bool follows_other = std::exchange(cycle.last, key) != key;
  cycle.all_alike = cycle.all_alike && key == cycle.first;
  if (key == cycle.first && (follows_other || all_freed)) CountOn(id, &Node::each_cycle, block.born.event);
  if (!nodes_[id].is_call || cycle.all_alike) CountOn(id, &Node::each_run, block.born.event);
}

void CallTree::OnAlloc(const Block& block) {
  if (!format::IsStorage(block.kind)) return;
  const Role role = roles_.Of(block.context);
  if (role.in_backward) {
    nodes_[backward_].last = state_.now;
  } else if (role.stack != 0) {
    ++seen_[block.context];
    const NodeId id = NodeOf(role.stack);
    MoveTo(id, block.description.layer, block.born.event);
    Node& node = nodes_[id];
    node.last = state_.now;
    if (node.allocations++ == 0) {
      node.makes_input = node.zone == Zone::kLoader || roles_.HintOf(role, block.description) == Hint::kData;
    }
    node.bytes += block.size;
    module_ran_ = module_ran_ || node.model != kRoot;
    if (node.call != kRoot) {
      if (!nodes_[node.call].is_recorded) GuessRun(node.call, role.stack, block);
    } else if (node.zone != Zone::kBuild && node.zone != Zone::kLoad && node.zone != Zone::kOptimizer) {
      state_.info.tells.calls ? CountRun(id, block) : GuessRun(id, role.stack, block);
    }
  }
  if (block.is_tensor()) {
    DevicePeaks& device = PeaksOf(block.device);
    const std::int64_t live = state_.level(block.device, format::Gauge::kTensors).live;
    device.peaks.back() = std::max(device.peaks.back(), live);
    device.turn_peak = std::max(device.turn_peak, live);
  }
}

void CallTree::OnSavedBlockFreed(const Block& block) {
  Node& node = nodes_[node_of_stack_.Get(roles_.Of(block.context).stack)];
  ++(state_.backward_depth > 0 ? node.saved_and_used : node.saved_and_dropped);
}

// A module that a DataLoader calls, such as a transform, has no call in the tree.
void CallTree::OnModuleCall(ContextId context, LayerId layer) {
  const NodeId leaf = NodeOf(roles_.Of(context).stack);
  const NodeId call = nodes_[leaf].call;
  if (call == kRoot) return;
  nodes_[call].is_recorded = true;
  nodes_[call].last = state_.now;
  MoveTo(call, layer, state_.now.event + 1);
  CountCall(call, layer, state_.now.event + 1);
}

void CallTree::OnUpdate(ContextId context) {
  updates_.try_emplace(context, TimeSpan{.from = state_.now.time}).first->second.to = state_.now.time;
}

void CallTree::OnBackwardBegin(ContextId context) {
  const Role role = roles_.Of(context);
  if (role.in_backward || role.stack == 0) return;
  backward_ = NodeOf(role.stack);
  MoveTo(backward_, 0, state_.now.event + 1);
  ++nodes_[backward_].backward_calls;
  if (!std::exchange(module_ran_, false)) ++nodes_[backward_].repeated_backward_calls;
  nodes_[backward_].last = state_.now;
}

void CallTree::OnStepMark() {
  Node& marks = nodes_[kMarks];
  if (marks.visits++ == 0) marks.first = state_.now;
  marks.last = state_.now;
  Log({state_.now.time, state_.now.event + 1, state_.counts.step_marks - 1, kMarks});
}

void CallTree::OnPreamble(const Preamble& preamble) {
  if (preamble.gap == nullptr) return;
  cuts_ += log_.back().node != kGaps ? 1 : 0;
  after_gap_ = state_.info.tells.calls;
  Log({state_.now.time, state_.now.event + 1, std::ssize(gaps_), kGaps, /*follows_gap=*/true});
  const std::int64_t missed =
      SaturatingAdd(gaps_.empty() ? 0 : gaps_.back().missed_events, preamble.gap->missed.events);
  gaps_.push_back({missed, state_.counts.step_marks, CountCalls()});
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
    for (const auto count : {&Node::visits, &Node::with_parent, &Node::allocations, &Node::bytes, &Node::backward_calls,
                             &Node::repeated_backward_calls, &Node::saved_and_used, &Node::saved_and_dropped,
                             &Node::layer_changes, &Node::runs_before_visit}) {
      repeats.Multiply(node.*count, before.*count);
    }
    if (node.last.time == before.last.time) continue;
    node.last.time += repeats.duration;
    node.last.event += repeats.events;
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

CallTree::CallCounts CallTree::CountCalls() const {
  CallCounts counts;
  const Definitions& definitions = state_.definitions;
  for (ContextId id = 1; id < definitions.contexts.size(); ++id) {
    if ((definitions.contexts[id].flags & format::kContextOfCalls) == 0) continue;
    StackId line = definitions.contexts[id].stack;
    for (StackId stack = line; stack != 0; stack = definitions.stacks[stack].parent) {
      if (IsCall(stack)) line = definitions.stacks[stack].parent;
    }
    counts[line] = std::min(counts[line] + state_.context_allocations.Get(id), kMaxCount);
  }
  return counts;
}

std::int64_t CallTree::UpdatesFrom(TimeSpan span) const {
  std::int64_t updates = 0;
  for (const auto& [context, made] : updates_) {
    if (made.to >= span.from && made.from < span.to)
      updates = SaturatingAdd(updates, state_.context_allocations.Get(context));
  }
  return updates;
}

std::vector<std::size_t> CallTree::VisitsAndGaps(NodeId id) const {
  absl::flat_hash_map<NodeId, std::int64_t> shared;  // with each of its callers: how many of their first visits
  for (std::int64_t count = std::numeric_limits<std::int64_t>::max(); count > 0; id = nodes_[id].parent) {
    shared[id] = count;
    count = std::min(count, nodes_[id].with_parent);
  }
  std::vector<std::size_t> places;
  for (std::size_t i = 1; i < log_.size(); ++i) {
    const auto found = shared.find(log_[i].node);
    if (log_[i].node == kGaps || (found != shared.end() && log_[i].number < found->second)) places.push_back(i);
  }
  return places;
}

EventNumber CallTree::EventAt(Nanos time) const {
  return std::prev(std::ranges::upper_bound(log_.begin() + 1, log_.end(), time, {}, &Visit::time))->event;
}

CallTree::DevicePeaks& CallTree::PeaksOf(int device) {
  for (DevicePeaks& known : peaks_) {
    if (known.device == device) return known;
  }
  return peaks_.emplace_back(DevicePeaks{device, std::vector<std::int64_t>(log_.size())});
}

void CallTree::Log(const Visit& visit) {
  if (log_.size() >= most_logged_) ThinLog();
  log_.push_back(visit);
  for (DevicePeaks& device : peaks_) device.peaks.push_back(state_.level(device.device, format::Gauge::kTensors).live);
}

// The latest visits all stay, because a leak is judged by what the last steps hold.
void CallTree::ThinLog() {
  const std::size_t recent = log_.size() - (log_.size() / 16);
  const auto stays = [&](const Visit& visit) {
    return visit.follows_gap || (visit.number & (nodes_[visit.node].stride - 1)) == 0;
  };
  std::vector<std::size_t> counts(nodes_.size());
  std::size_t staying = 0;
  for (const Visit& visit : log_) {
    if (!stays(visit)) continue;
    ++staying;
    counts[visit.node] += visit.follows_gap ? 0 : 1;
  }
  const std::size_t most = std::ranges::max(counts);
  for (NodeId id = 0; staying > most_logged_ / 4 * 3 && id < nodes_.size(); ++id) {
    if (counts[id] > std::max<std::size_t>(most / 2, 1) && nodes_[id].stride < kMaxCount) nodes_[id].stride *= 2;
  }
  std::size_t kept = 1;
  Thin(log_, [&](Visit& /*last*/, const Visit& next, std::size_t i) {
    const bool keep = i >= recent || stays(next);
    kept += keep ? 1 : 0;
    for (DevicePeaks& device : peaks_)
      device.peaks[kept - 1] = keep ? device.peaks[i] : std::max(device.peaks[kept - 1], device.peaks[i]);
    return !keep;
  });
  for (DevicePeaks& device : peaks_) device.peaks.resize(kept);
  // If nearly every visit is of a different node, little was dropped. The limit then grows, since thinning again at the
  // next visit would take quadratic time.
  if (kept > most_logged_ - (most_logged_ / 32)) most_logged_ += (most_logged_ / 4) + 1;
}

}  // namespace memtrace
