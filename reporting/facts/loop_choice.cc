#include "reporting/facts/loop_choice.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reporting/model/site.h"

namespace memtrace {
namespace {

using NodeId = CallTree::NodeId;
using Node = CallTree::Node;
constexpr NodeId kNone = CallTree::kRoot;

// Fewer visits than this to a line around a loop are taken for epochs, and the loop inside gives the steps.
constexpr std::int64_t kLeastOuterVisits = 4;
// Where the loop itself cannot be seen, a few repeats are more likely layers, or one line's operators.
constexpr std::int64_t kLeastHiddenVisits = 8;

// What ran at or below a node, within the window.
struct Work {
  std::int64_t model_bytes = 0;  // allocated in modules
  std::int64_t plain = 0;        // allocations by other code, but not by set-up, backward or an optimizer
  std::int64_t backward_calls = 0;
  // Saved blocks, of the stacks whose blocks backward has freed at times.
  std::int64_t used = 0;
  std::int64_t dropped = 0;
  Nanos last = 0;
  bool builds = false;
  bool any = false;

  void Add(const Work& other) {
    model_bytes += other.model_bytes;
    plain += other.plain;
    backward_calls += other.backward_calls;
    used += other.used;
    dropped += other.dropped;
    last = std::max(last, other.last);
    builds = builds || other.builds;
    any = true;
  }
};

// False for a block's header and for the start of a longer statement, which the interpreter comes back to.
bool RunsOnce(std::string_view source) {
  const auto count = [&](std::string_view brackets) {
    return std::ranges::count_if(source, [&](char c) { return brackets.find(c) != std::string_view::npos; });
  };
  const auto opens = [&](std::string_view word) { return source.starts_with(word); };
  return count("([{") == count(")]}") && !source.ends_with('\\') &&
         std::ranges::none_of(std::array{"for ", "while ", "with ", "async "}, opens);
}

// Whether the line is a `for` statement or has a comprehension.
bool HasLoop(std::string_view source) {
  source = WithoutComment(source);
  return source.starts_with("for ") || source.find(" for ") != std::string_view::npos;
}

class Chooser {
 public:
  Chooser(const CallTree& tree, const Definitions& definitions, Window window)
      : nodes_(tree.nodes()), definitions_(definitions), work_(nodes_.size()), children_(nodes_.size()) {
    for (auto id = static_cast<NodeId>(nodes_.size() - 1); id != CallTree::kRoot; --id) {
      const Node& node = nodes_[id];
      Work& work = work_[id];
      if (node.is_counter) continue;
      if (node.allocations + node.backward_calls > 0 && node.first >= window.begin && node.last < window.end) {
        work.Add({.model_bytes = node.zone == Zone::kModule ? node.bytes : 0,
                  .plain = node.zone == Zone::kPlain || node.zone == Zone::kLoader ? node.allocations : 0,
                  .backward_calls = node.backward_calls,
                  .used = node.saved_and_used,
                  .dropped = node.saved_and_used > 0 ? node.saved_and_dropped : 0,
                  .last = node.last,
                  .builds = node.zone == Zone::kBuild || node.zone == Zone::kLoad});
        if (node.backward_calls > 0 && (backward_ == kNone || Rank(id) >= Rank(backward_))) backward_ = id;
      }
      if (!work.any) continue;
      work_[node.parent].Add(work);
      children_[node.parent].push_back(id);
    }
    for (std::vector<NodeId>& children : children_) std::ranges::reverse(children);
  }

  [[nodiscard]] bool ran_model() const { return backward_ != kNone || work_[CallTree::kRoot].model_bytes > 0; }

  [[nodiscard]] NodeId Training() const {
    if (backward_ == kNone || visits(backward_) < 2) return kNone;
    // The outermost line that is visited about as often as backward is in the loop's own frame.
    NodeId line = backward_;
    for (NodeId id = backward_; id != kNone; id = nodes_[id].parent) {
      if (10 * visits(id) >= 9 * visits(backward_)) line = id;
    }
    const std::vector<NodeId> lines = LoopMates(line);
    const std::int64_t calls = CallsInTurns(line, lines);
    const auto heaviest = [&](auto accept) { return Heaviest(lines, accept); };
    const auto runs_model = [&](NodeId id) { return work_[id].model_bytes > 0; };
    const auto computes = [&](NodeId id) { return runs_model(id) || work_[id].plain > 0; };

    // One forward for several backward calls.
    if (10 * nodes_[backward_].repeated_backward_calls > nodes_[backward_].backward_calls &&
        heaviest([&](NodeId id) { return runs_model(id) && 10 * visits(id) >= 9 * calls; }) == kNone) {
      const NodeId forward = heaviest([&](NodeId id) { return runs_model(id) && id < line; });
      if (forward != kNone) return forward;
    }
    // Forward runs a little more often than backward if updates are skipped, and far more often in an inner loop.
    const NodeId near =
        heaviest([&](NodeId id) { return computes(id) && visits(id) >= calls && visits(id) < 2 * calls; });
    if (near != kNone) return ForwardWithin(near, calls);
    NodeId least = kNone;
    for (const NodeId id : lines) {
      if (computes(id) && visits(id) >= calls && (least == kNone || visits(id) < visits(least))) least = id;
    }
    return least != kNone ? least : line;
  }

  [[nodiscard]] NodeId Inference() const {
    NodeId call = CallTree::kRoot;
    do {
      call = Heaviest(children_[call], [&](NodeId id) { return work_[id].model_bytes > 0; });
    } while (call != kNone && nodes_[call].model_call == kNone);
    if (call == kNone) return kNone;
    if (visits(call) < 2) return InsideModel(call);
    const NodeId line = nodes_[call].parent;
    if (line == kNone || (visits(line) < kLeastOuterVisits && visits(call) >= 2 * visits(line))) return call;

    // One statement seldom calls a model three times. More likely the loop's other lines run only now and then.
    const auto same_scope = [&](NodeId id) { return FrameOf(id).scope == FrameOf(line).scope; };
    if (visits(call) > 2 * visits(line) && FrameOf(line).scope != 0 && nodes_[call].is_timed &&
        !HasLoop(FrameOf(line).source) && std::ranges::all_of(LoopMates(line), same_scope)) {
      return call;
    }

    // The line may be in a loop over layers or time, with the rest of the model outside it.
    const std::vector<NodeId> lines = LoopMates(line);
    const NodeId outer = Heaviest(lines, [&](NodeId id) {
      return work_[id].model_bytes > 0 && visits(id) == visits(lines.front()) && visits(id) >= kLeastOuterVisits &&
             2 * visits(id) <= visits(line);
    });
    if (outer != kNone) return outer;

    // Some turns may run the model from another line, as generation does for the prompt.
    std::int64_t all_calls = 0;
    for (const NodeId id : children_[nodes_[line].parent]) all_calls += work_[id].model_bytes > 0 ? visits(id) : 0;
    const NodeId every_turn = Heaviest(lines, [&](NodeId id) { return visits(id) == all_calls; });
    return every_turn != kNone ? every_turn : line;
  }

  [[nodiscard]] NodeId Plain() const {
    NodeId line = CallTree::kRoot;
    for (;;) {
      NodeId next = kNone;
      for (const NodeId id : children_[line]) {
        if (work_[id].plain > (next == kNone ? 0 : work_[next].plain)) next = id;
      }
      if (next == kNone) break;
      line = next;
      if (visits(line) < kLeastOuterVisits) continue;
      const std::vector<NodeId> lines = LoopMates(line);
      if (std::ranges::any_of(lines, [&](NodeId id) { return work_[id].builds; })) return kNone;
      // The first line of the loop is outside any inner one.
      const NodeId first = lines.front();
      return visits(first) >= kLeastHiddenVisits && visits(line) % visits(first) == 0 ? first : line;
    }
    if (line == kNone) return kNone;
    for (const NodeId counter : {nodes_[line].each_size_cycle, nodes_[line].each_allocation}) {
      if (counter != kNone && visits(counter) >= kLeastHiddenVisits) return counter;
    }
    return kNone;
  }

  // `line` may be in a function that the loop calls. Its visits then have no times, and the steps could only be guessed
  // from the clock. The line that calls that function has them.
  [[nodiscard]] NodeId InLoopsFrame(NodeId line) const {
    for (NodeId id = line; id != kNone && visits(id) == visits(line); id = nodes_[id].parent) {
      if (nodes_[id].is_timed) return id;
    }
    return line;
  }

  // `line` may be under an `if`. Then another statement of the same loop body has all the turns.
  [[nodiscard]] NodeId EveryTurn(NodeId line) const {
    const std::int64_t scope = FrameOf(line).scope;
    if (scope == 0 || nodes_[line].is_counter || nodes_[line].model_call != kNone) return line;
    NodeId most = line;
    for (const NodeId id : LoopMates(line)) {
      // A turn that is cut short, or a gap, leaves earlier lines with a visit more.
      const bool more = visits(id) > std::max(visits(line) + 1 + visits(CallTree::kGaps), visits(most));
      if (more && nodes_[id].is_timed && FrameOf(id).scope == scope && RunsOnce(WithoutComment(FrameOf(id).source)))
        most = id;
    }
    return most;
  }

  // The first of the lines that run as often as `line`.
  [[nodiscard]] NodeId Head(NodeId line) const {
    if (nodes_[line].is_counter) return line;
    // A gap cuts iterations, and may have taken the first one, which showed the order of the lines.
    const std::int64_t gaps = visits(CallTree::kGaps);
    const auto order = [&](NodeId id) { return std::pair(gaps == 0 ? 0 : FrameOf(id).line, id); };
    NodeId head = line;
    for (const NodeId id : LoopMates(line)) {
      if (nodes_[id].is_timed && std::abs(visits(id) - visits(line)) <= gaps && order(id) < order(head)) head = id;
    }
    return head;
  }

  // The last step takes in what follows it in outer loops too, as other steps do.
  [[nodiscard]] Nanos End(NodeId head) const {
    NodeId line = nodes_[head].is_counter ? nodes_[head].parent : head;
    Nanos end = work_[line].last;
    for (; line != kNone; line = nodes_[line].parent) {
      for (const NodeId id : LoopMates(line)) {
        if (visits(id) >= 2) end = std::max(end, work_[id].last);
      }
    }
    return end + 1;
  }

 private:
  [[nodiscard]] std::int64_t visits(NodeId id) const { return nodes_[id].visits; }

  [[nodiscard]] const Frame& FrameOf(NodeId id) const {
    return definitions_.frames[definitions_.stacks[nodes_[id].stack].frame];
  }

  // A repeated backward() marks the training loop better than autograd.grad(), which inner loops use.
  [[nodiscard]] std::pair<bool, std::int64_t> Rank(NodeId backward) const {
    bool query = false;
    for (NodeId id = backward; nodes_[id].zone == Zone::kBackwardCall; id = nodes_[id].parent) {
      query = query || FrameOf(id).function == "grad";
    }
    return {!query && visits(backward) >= kLeastOuterVisits, visits(backward)};
  }

  // Branches that each call backward share the turns of the line before them.
  [[nodiscard]] std::int64_t CallsInTurns(NodeId line, const std::vector<NodeId>& lines) const {
    std::int64_t sum = 0;
    for (const NodeId id : lines) sum += work_[id].backward_calls > 0 ? visits(id) : 0;
    return visits(lines.front()) == sum ? sum : visits(line);
  }

  // A turn that skips backward may allocate on no other line, and then shows only in the calls below `line`. Unlike
  // several calls in one turn, it leaves saved blocks that backward never uses.
  [[nodiscard]] NodeId ForwardWithin(NodeId line, std::int64_t calls) const {
    for (NodeId id = line; id != kNone && nodes_[nodes_[id].parent].model_call == kNone;
         id = Heaviest(children_[id], [&](NodeId child) { return work_[child].model_bytes > 0; })) {
      if (visits(id) <= visits(line)) continue;
      if (!nodes_[id].is_timed) break;
      const auto used = static_cast<double>(work_[id].used);
      const double used_turns =
          static_cast<double>(visits(id)) * used / std::max(used + static_cast<double>(work_[id].dropped), 1.0);
      const bool skips = std::abs(used_turns - static_cast<double>(calls)) <= 0.1 * static_cast<double>(calls);
      return skips || visits(id) < 2 * calls ? id : line;
    }
    return line;
  }

  // `line` and the other repeated lines of its frame that ran in the same span of time, in order of first visits.
  [[nodiscard]] std::vector<NodeId> LoopMates(NodeId line) const {
    std::vector<NodeId> mates;
    for (const NodeId id : children_[nodes_[line].parent]) {
      const bool overlaps = nodes_[id].first <= work_[line].last && nodes_[line].first <= work_[id].last;
      if (id == line || (overlaps && visits(id) >= 2)) mates.push_back(id);
    }
    return mates;
  }

  template <typename Accept>
  [[nodiscard]] NodeId Heaviest(const std::vector<NodeId>& ids, Accept accept) const {
    const auto weight = [&](NodeId id) { return std::pair(work_[id].model_bytes, work_[id].plain); };
    NodeId best = kNone;
    for (const NodeId id : ids) {
      if (accept(id) && (best == kNone || weight(id) > weight(best))) best = id;
    }
    return best;
  }

  // Nothing but the model allocates in the loop, so it seems to be called once. Its rarest part gives the count.
  [[nodiscard]] NodeId InsideModel(NodeId call) const {
    const NodeId fresh = nodes_[call].each_fresh_start;
    if (fresh != kNone && visits(fresh) >= kLeastOuterVisits) return fresh;
    NodeId top = call;
    while (children_[top].size() == 1 && nodes_[top].allocations == 0) top = children_[top].front();
    NodeId rarest = children_[top].empty() ? nodes_[top].each_allocation : children_[top].front();
    if (rarest == kNone) return kNone;
    for (const NodeId id : children_[top]) {
      if (visits(id) < visits(rarest)) rarest = id;
    }
    // Layers of one class share a stack, and then only their sizes tell them apart.
    const Nanos span = work_[top].last - nodes_[top].first;
    const std::int64_t rounds = visits(rarest);
    for (std::vector<NodeId> pending = {top}; !pending.empty();) {
      const Node& node = nodes_[pending.back()];
      const std::vector<NodeId>& below = children_[pending.back()];
      pending.pop_back();
      pending.insert(pending.end(), below.begin(), below.end());
      const NodeId cycle = node.each_size_cycle;
      if (cycle == kNone || visits(cycle) < 2 || visits(cycle) >= visits(rarest)) continue;
      const bool regular = node.allocations % visits(cycle) == 0 && rounds % visits(cycle) <= 1;
      if (regular && 2 * (nodes_[cycle].last - nodes_[cycle].first) > span) rarest = cycle;
    }
    return visits(rarest) >= kLeastHiddenVisits ? rarest : kNone;
  }

  const std::vector<Node>& nodes_;
  const Definitions& definitions_;
  std::vector<Work> work_;
  std::vector<std::vector<NodeId>> children_;
  NodeId backward_ = kNone;  // the stack that calls backward and ranks highest
};

}  // namespace

std::optional<LoopChoice> ChooseLoop(const CallTree& tree, const Definitions& definitions, Window window,
                                     const std::function<bool(const CallTree::Node&)>& accept_plain) {
  const Chooser chooser(tree, definitions, window);
  LoopKind kind = LoopKind::kTraining;
  NodeId line = chooser.Training();
  if (line == kNone) {
    kind = chooser.ran_model() ? LoopKind::kInference : LoopKind::kPlain;
    line = chooser.ran_model() ? chooser.Inference() : chooser.Plain();
  }
  if (line == kNone) return std::nullopt;
  const NodeId head = chooser.Head(chooser.EveryTurn(chooser.InLoopsFrame(line)));
  if (kind == LoopKind::kPlain && !accept_plain(tree.nodes()[head])) return std::nullopt;
  return LoopChoice{.kind = kind, .head = head, .end = chooser.End(head)};
}

}  // namespace memtrace
