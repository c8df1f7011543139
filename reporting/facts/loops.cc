#include "reporting/facts/loops.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"

namespace memtrace {
namespace {

using TimedVisit = CallTree::TimedVisit;
using Node = CallTree::Node;
using NodeId = CallTree::NodeId;

constexpr std::size_t kMaxLoops = 8;
constexpr std::size_t kMaxStepRows = 10'000;

// The gaps that follow some detail, each of which may cut a step in two.
std::int64_t Cuts(const CallTree& tree) {
  std::int64_t cuts = 0;
  for (std::size_t i = 1; i < tree.timed_visits().size(); ++i) {
    cuts +=
        tree.timed_visits()[i].node == CallTree::kGaps && tree.timed_visits()[i - 1].node != CallTree::kGaps ? 1 : 0;
  }
  return cuts;
}

// How many visits to `head` lie in gaps. A stack in the loop that allocates a fixed number of blocks per visit tells
// exactly, because the trace counts each context's blocks over the whole process. The fewer, the surer that number.
std::int64_t MissedVisits(const CallTree& tree, NodeId head) {
  const std::vector<Node>& nodes = tree.nodes();
  if (nodes[CallTree::kGaps].visits == 0) return 0;
  const auto visits = static_cast<double>(nodes[head].visits);
  const auto slack = static_cast<double>(Cuts(tree) + 1);
  const NodeId top = nodes[head].parent;
  std::vector<bool> below(nodes.size());
  std::map<double, std::vector<double>> estimates;  // by blocks per visit
  double seen = 0;
  double missed = 0;
  for (NodeId id = top; id < nodes.size(); ++id) {
    below[id] = id == top || below[nodes[id].parent];
    if (!below[id] || nodes[id].missed_allocations == 0) continue;
    const auto own_seen = static_cast<double>(nodes[id].allocations);
    const auto own_missed = static_cast<double>(nodes[id].missed_allocations);
    seen += own_seen;
    missed += own_missed;
    const double per_visit = std::round(own_seen / visits);
    if (per_visit >= 1 && std::abs(own_seen / per_visit - visits) <= slack) {
      estimates[per_visit].push_back((own_seen + own_missed) / per_visit - visits);
    }
  }
  if (estimates.empty()) return seen == 0 ? 0 : std::llround(visits * missed / seen);
  std::vector<double>& surest = estimates.begin()->second;
  const auto middle = surest.begin() + static_cast<std::ptrdiff_t>(surest.size() / 2);
  std::ranges::nth_element(surest, middle);
  return std::max<std::int64_t>(std::llround(*middle), 0);
}

void Append(std::vector<StepClock::Knot>& knots, Nanos time, double step) {
  if (knots.empty() || (time >= knots.back().time && step > knots.back().step)) knots.push_back({time, step});
}

// Steps in gaps are shared out among the gaps by the events that each lost.
StepClock ClockOf(const CallTree& tree, const LoopChoice& choice) {
  const Node& head = tree.nodes()[choice.head];
  const auto missed = static_cast<double>(MissedVisits(tree, choice.head));
  double missed_events = 0;
  for (const TimedVisit& timed : tree.timed_visits()) {
    if (timed.node == CallTree::kGaps && timed.time < choice.end) missed_events = static_cast<double>(timed.visit);
  }

  std::vector<StepClock::Knot> knots;
  double skipped = 0;  // steps in the gaps so far
  double seen = 0;     // visits so far, as far as timed visits tell
  for (const TimedVisit& timed : tree.timed_visits()) {
    if (timed.time >= choice.end) break;
    if (timed.node == choice.head) {
      seen = static_cast<double>(timed.visit);
      if (knots.empty() && seen + skipped > 0) knots.push_back({std::min(head.first, timed.time - 1), 0});
      Append(knots, timed.time, seen + skipped);
    } else if (timed.node == CallTree::kGaps && missed_events > 0) {
      if (knots.empty()) knots.push_back({std::min(head.first, timed.time), 0});
      skipped = std::round(missed * static_cast<double>(timed.visit) / missed_events);
      Append(knots, timed.time, seen + skipped);
    }
  }
  if (knots.empty()) knots.push_back({head.first, 0});
  Append(knots, choice.end, static_cast<double>(head.visits) + missed);
  return StepClock(std::move(knots));
}

// A mark ends a step. The first starts with the inferred loop, if that began before it.
StepClock ClockOfMarks(const CallTree& tree, const ProcessState& state, const std::optional<LoopChoice>& inferred) {
  const Node& marks = tree.nodes()[CallTree::kMarks];
  Nanos start = state.info.start_time;
  if (inferred && (marks.visits == 0 || tree.nodes()[inferred->head].first < marks.first)) {
    start = tree.nodes()[inferred->head].first;
  }
  std::vector<StepClock::Knot> knots = {{start, 0}};
  for (const TimedVisit& timed : tree.timed_visits()) {
    if (timed.node == CallTree::kMarks) Append(knots, timed.time, static_cast<double>(timed.visit + 1));
    if (timed.node == CallTree::kGaps) Append(knots, timed.time, static_cast<double>(timed.marks));
  }
  Append(knots, std::max(marks.last, knots.back().time), static_cast<double>(state.counts.step_marks));
  return StepClock(std::move(knots));
}

// Steps use the same weights again. A loop that keeps coming to new ones goes through the layers of one forward pass.
bool IsOverLayers(const CallTree& tree, const Loop& loop) {
  if (loop.kind == LoopKind::kTraining) return false;
  std::int64_t turns = 0;
  std::int64_t latest = 0;
  for (const Nanos time : tree.first_uses()) {
    if (loop.clock.Contains(time) && loop.clock.StepAt(time) > latest) {
      latest = loop.clock.StepAt(time);
      ++turns;
    }
  }
  return turns > 0 && 2 * (turns + 1) >= loop.clock.steps();
}

// A loop inside a model that seems to be called once may be over layers whose weights an earlier loop has used. That
// loop shows how much one call of the same model allocates.
bool IsWithinOneCall(const CallTree& tree, const Definitions& definitions, const Loop& loop) {
  const std::vector<Node>& nodes = tree.nodes();
  const NodeId line = nodes[loop.head].is_counter ? nodes[loop.head].parent : loop.head;
  const NodeId call = nodes[line].model_call;
  if (call == CallTree::kRoot || nodes[call].visits > 1) return false;
  std::vector<std::int64_t> allocations(nodes.size());  // by model call
  for (const Node& node : nodes) allocations[node.model_call] += node.allocations;
  const auto frame = [&](NodeId id) { return definitions.stacks[nodes[id].stack].frame; };
  const auto same_path = [&](NodeId other) {
    for (NodeId id = line; frame(id) == frame(other); id = nodes[id].parent, other = nodes[other].parent) {
      if (id == call || other == nodes[other].model_call) return id == call && other == nodes[other].model_call;
    }
    return false;
  };
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const NodeId other_call = nodes[id].model_call;
    if (other_call == CallTree::kRoot || nodes[other_call].visits < 2 || !same_path(id)) continue;
    if (allocations[call] * nodes[other_call].visits < 2 * allocations[other_call]) return true;
  }
  return false;
}

}  // namespace

std::vector<Loop> FindLoops(CallTree& tree, const ProcessState& state, Sites& sites) {
  tree.CountMissed();
  // A library that loops over weights runs no steps, and nor does a comprehension that fills a list.
  const auto accept_plain = [&](const Node& head) {
    if (state.info.worker) return true;
    // Beginning to capture a CUDA graph makes a row of small tensors, which are not steps.
    const Frame& innermost = state.definitions.frames[state.definitions.stacks[head.stack].frame];
    if (head.is_counter && state.definitions.files[innermost.file].ends_with("/torch/cuda/graphs.py")) return false;
    const Site& site = sites.OfStack(head.stack);
    const std::string source(WithoutComment(sites.SourceOf(site)));
    const bool comprehension = site.function.ends_with("comp>") || site.function == "<genexpr>" ||
                               (absl::StrContains(source, " for ") && absl::StrContains(source, " in "));
    return site.own && !site.via && !comprehension;
  };
  const std::optional<LoopChoice> inferred = ChooseLoop(tree, state.definitions, {}, accept_plain);
  std::vector<Loop> loops;
  if (state.counts.step_marks > 0) {
    loops.push_back(
        {inferred ? inferred->kind : LoopKind::kPlain, CallTree::kMarks, ClockOfMarks(tree, state, inferred)});
  } else if (inferred) {
    loops.push_back({inferred->kind, inferred->head, ClockOf(tree, *inferred)});
    if (IsOverLayers(tree, loops[0])) return {};
  } else {
    return loops;
  }

  std::vector<Window> windows = {{.end = loops[0].clock.start()}, {.begin = loops[0].clock.end()}};
  while (!windows.empty() && loops.size() < kMaxLoops) {
    const Window window = windows.back();
    windows.pop_back();
    const std::optional<LoopChoice> other =
        ChooseLoop(tree, state.definitions, window, [](const Node&) { return false; });
    if (!other || tree.nodes()[other->head].first < window.begin) continue;
    loops.push_back({other->kind, other->head, ClockOf(tree, *other)});
    windows.push_back({window.begin, loops.back().clock.start()});
    windows.push_back({other->end, window.end});
    if (IsOverLayers(tree, loops.back()) || IsWithinOneCall(tree, state.definitions, loops.back())) loops.pop_back();
  }
  return loops;
}

Steps DescribeSteps(const CallTree& tree, const Loop& loop, Sites& sites) {
  Steps steps{.count = loop.clock.steps(), .loop = loop.kind, .head = loop.head, .end = loop.clock.end()};
  if (const Node& head = tree.nodes()[loop.head]; loop.head != CallTree::kMarks) {
    steps.counted_by = head.is_counter ? Steps::CountedBy::kRepeatingAllocations : Steps::CountedBy::kVisits;
    steps.site = sites.OfStack(head.stack);
  }
  const std::vector<TimedVisit>& visits = tree.timed_visits();
  const std::int64_t total = loop.clock.steps();
  const std::int64_t per_row = 1 + (std::max<std::int64_t>(total, 1) - 1) / static_cast<std::int64_t>(kMaxStepRows);
  for (const CallTree::DevicePeaks& device : tree.peaks()) steps.devices.push_back(device.device);

  bool open = false;  // whether the last row takes the timed visits that come
  const auto close = [&](std::int64_t step) {
    if (open) steps.rows.back().count = std::max<std::int64_t>(step - steps.rows.back().first, 1);
    open = false;
  };
  const auto start_row = [&](std::int64_t step, Nanos time) {
    close(step);
    steps.rows.push_back({.first = step, .start = time, .peaks = std::vector<std::int64_t>(steps.devices.size())});
    open = true;
  };
  std::int64_t latest = 0;  // the last step that is known to have begun
  for (std::size_t i = 0; i < visits.size() && visits[i].time < loop.clock.end(); ++i) {
    const TimedVisit& timed = visits[i];
    const Nanos next = i + 1 < visits.size() ? visits[i + 1].time : loop.clock.end();
    if (timed.node == CallTree::kGaps) {
      close(latest + 1);
      steps.partial = true;
      steps.gap_ends.push_back({.first = loop.clock.StepAt(timed.time), .start = timed.time, .peaks = {}});
    } else if (timed.node == loop.head) {
      latest = loop.clock.StepAt(timed.time);
      if (!open || latest - steps.rows.back().first >= per_row) start_row(latest, timed.time);
    } else if (steps.rows.empty() && !steps.partial && next > loop.clock.start()) {
      start_row(0, loop.clock.start());
    }
    if (!open) continue;
    for (std::size_t device = 0; device < steps.devices.size(); ++device) {
      std::int64_t& peak = steps.rows.back().peaks[device];
      peak = std::max(peak, tree.peaks()[device].peaks[i]);
    }
  }
  close(total);
  return steps;
}

}  // namespace memtrace
