#include "reporting/facts/steps/loops.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "reporting/facts/steps/loop_choice.h"

namespace memtrace {
namespace {

using Visit = CallTree::Visit;
using Node = CallTree::Node;
using NodeId = CallTree::NodeId;

constexpr std::size_t kMaxLoops = 8;
constexpr std::size_t kMaxStepRows = 10'000;

// Gathers the starts of steps for both of a loop's clocks.
class Knots {
 public:
  [[nodiscard]] bool empty() const { return times_.empty(); }
  void Add(Nanos time, EventNumber event, std::int64_t steps_done) {
    const auto step = static_cast<double>(steps_done);
    if (!empty() && (time < times_.back().point || step <= times_.back().step)) return;
    times_.push_back({time, step});
    events_.push_back({events_.empty() ? event : std::max(event, events_.back().point), step});
  }
  Loop Into(Loop loop) && {
    loop.clock = StepClock(std::move(events_));
    loop.times = StepClock(std::move(times_));
    return loop;
  }

 private:
  std::vector<StepClock::Knot> events_;
  std::vector<StepClock::Knot> times_;
};

// Calls `visit(node)` for the frame that `head` is in, and for everything that it calls.
template <typename Visitor>
void ForEachInLoop(const CallTree& tree, NodeId head, Visitor visit) {
  const std::vector<Node>& nodes = tree.nodes();
  std::vector<bool> below(nodes.size());
  for (NodeId id = nodes[head].parent; id < nodes.size(); ++id) {
    below[id] = id == nodes[head].parent || below[nodes[id].parent];
    if (below[id]) visit(id);
  }
}

// A recorded call that comes once in each turn, or kRoot. Every preamble has its count, which numbers the steps.
NodeId CallOfEachTurn(const CallTree& tree, const LoopChoice& choice) {
  const Node& head = tree.nodes()[choice.head];
  NodeId best = CallTree::kRoot;
  std::int64_t least_off = std::min(tree.cuts(), head.visits / 2) + 1;
  ForEachInLoop(tree, choice.head, [&](NodeId id) {
    const Node& call = tree.nodes()[id];
    const bool in_loop = call.last.time >= head.first.time && call.first.time < choice.end.time;
    if (!call.is_recorded || !in_loop || std::abs(call.visits - head.visits) >= least_off) return;
    least_off = std::abs(call.visits - head.visits);
    best = id;
  });
  return best;
}

// Without such a call: how many visits to `head` lie in gaps. A stack that allocates a fixed number of blocks per visit
// tells exactly, because the trace counts each context's blocks over the whole process. The fewer, the surer it is.
std::int64_t MissedVisits(const CallTree& tree, NodeId head) {
  const auto visits = static_cast<double>(tree.nodes()[head].visits);
  std::map<double, std::vector<double>> estimates;  // by blocks per visit
  double seen = 0;
  double missed = 0;
  ForEachInLoop(tree, head, [&](NodeId id) {
    const auto own_seen = static_cast<double>(tree.nodes()[id].allocations);
    const auto own_missed = static_cast<double>(tree.nodes()[id].missed_allocations);
    if (own_missed == 0) return;
    seen += own_seen;
    missed += own_missed;
    const double per_visit = std::round(own_seen / visits);
    if (per_visit >= 1 && std::abs(own_seen / per_visit - visits) <= static_cast<double>(tree.cuts() + 1)) {
      estimates[per_visit].push_back((own_seen + own_missed) / per_visit - visits);
    }
  });
  if (estimates.empty()) return seen == 0 ? 0 : std::llround(visits * missed / seen);
  std::vector<double>& surest = estimates.begin()->second;
  const auto middle = surest.begin() + static_cast<std::ptrdiff_t>(surest.size() / 2);
  std::ranges::nth_element(surest, middle);
  return std::max<std::int64_t>(std::llround(*middle), 0);
}

Loop LoopOf(const CallTree& tree, const LoopChoice& choice) {
  const Node& head = tree.nodes()[choice.head];
  const NodeId call = tree.gaps().empty() ? CallTree::kRoot : CallOfEachTurn(tree, choice);
  const auto calls_in = [&](const CallTree::CallCounts& counts) {
    const auto found = counts.find(tree.nodes()[tree.nodes()[call].parent].stack);
    return found != counts.end() ? found->second : 0;
  };
  const std::int64_t total = call != CallTree::kRoot
                                 ? calls_in(tree.CountCalls())
                                 : head.visits + (tree.gaps().empty() ? 0 : MissedVisits(tree, choice.head));
  const std::vector<std::size_t> places = tree.VisitsAndGaps(choice.head);
  std::int64_t missed_events = 0;
  for (const std::size_t place : places) {
    const Visit& visit = tree.log()[place];
    if (visit.node == CallTree::kGaps && visit.time < choice.end.time)
      missed_events = tree.gaps()[visit.number].missed_events;
  }

  Knots knots;
  std::int64_t seen = 0;                // the number of the latest visit
  std::int64_t skipped = 0;             // steps in the gaps so far
  std::optional<std::size_t> open_gap;  // the place of a gap with no visit since
  for (const std::size_t place : places) {
    const Visit& visit = tree.log()[place];
    if (visit.node != CallTree::kGaps) {
      seen = visit.number;
      if (const std::optional<std::size_t> gap = std::exchange(open_gap, std::nullopt)) {
        // The turn that the gap cut may have made its call since.
        const auto since = tree.log().begin() + static_cast<std::ptrdiff_t>(*gap);
        const bool has_called =
            std::any_of(since, since + static_cast<std::ptrdiff_t>(place - *gap),
                        [&](const Visit& other) { return other.node == call && other.time < visit.time; });
        skipped = calls_in(tree.gaps()[since->number].calls) + (has_called ? 1 : 0) - seen;
      }
      if (knots.empty() && seen + skipped > 0)
        knots.Add(std::min(head.first.time, visit.time - 1), head.first.event, 0);
      knots.Add(visit.time, visit.event, seen + skipped);
    } else if (call != CallTree::kRoot) {
      open_gap = place;
      // The latest call is of the turn that is under way, unless the loop ended in this gap.
      const std::int64_t calls = calls_in(tree.gaps()[visit.number].calls);
      const bool over = visit.time >= choice.end.time;
      if (calls == 0 || (over && head.visits + skipped >= total)) continue;
      knots.Add(visit.time, visit.event, knots.empty() ? 0 : calls - (over && calls == total ? 0 : 1));
    } else if (missed_events > 0 && visit.time < choice.end.time) {
      // The steps in gaps are shared out among them by the events that each lost.
      const double share =
          static_cast<double>(tree.gaps()[visit.number].missed_events) / static_cast<double>(missed_events);
      skipped = std::llround(share * static_cast<double>(total - head.visits));
      if (knots.empty()) knots.Add(std::min(head.first.time, visit.time), std::min(head.first.event, visit.event), 0);
      knots.Add(visit.time, visit.event, seen + skipped);
    }
  }
  if (knots.empty()) knots.Add(head.first.time, head.first.event, 0);
  knots.Add(choice.end.time, choice.end.event, std::max(total, head.visits + skipped));
  return std::move(knots).Into({choice.kind, choice.head, choice.counted, choice.by_calls, call != CallTree::kRoot});
}

// A mark ends a step. The first starts with the loop that was found without marks, if that began before it.
Loop LoopOfMarks(const CallTree& tree, const ProcessState& state, const std::optional<LoopChoice>& found) {
  const Node& marks = tree.nodes()[CallTree::kMarks];
  Instant start{.time = state.info.start_time};
  if (found && (marks.visits == 0 || tree.nodes()[found->head].first.time < marks.first.time)) {
    start = tree.nodes()[found->head].first;
  }
  Knots knots;
  knots.Add(start.time, start.event, 0);
  for (const std::size_t place : tree.VisitsAndGaps(CallTree::kMarks)) {
    const Visit& visit = tree.log()[place];
    knots.Add(visit.time, visit.event,
              visit.node == CallTree::kGaps ? tree.gaps()[visit.number].marks : visit.number + 1);
  }
  knots.Add(marks.last.time, marks.last.event + 1, state.counts.step_marks);
  return std::move(knots).Into(
      {.kind = found ? found->kind : LoopKind::kPlain, .head = CallTree::kMarks, .exact_after_gaps = true});
}

// A library that loops over weights runs no steps, and nor does a comprehension that fills a list.
bool RunsSteps(const Node& head, const ProcessState& state, Sites& sites) {
  if (state.info.worker) return true;
  // Beginning to capture a CUDA graph makes a row of small tensors.
  const Frame& innermost = state.definitions.frames[state.definitions.stacks[head.stack].frame];
  if (head.is_counter && state.definitions.files[innermost.file].ends_with("/torch/cuda/graphs.py")) return false;
  const Site& site = sites.OfStack(head.stack);
  const std::string source(WithoutComment(sites.SourceOf(site)));
  const bool comprehension = site.function.ends_with("comp>") || site.function == "<genexpr>" ||
                             (absl::StrContains(source, " for ") && absl::StrContains(source, " in "));
  return site.own && !site.via && !comprehension;
}

}  // namespace

std::vector<Loop> FindLoops(CallTree& tree, const ProcessState& state, Sites& sites) {
  tree.CountMissed();
  std::optional<LoopChoice> found = ChooseLoop(tree, state.definitions, kAllTime);
  if (found && found->kind == LoopKind::kPlain && !RunsSteps(tree.nodes()[found->head], state, sites)) found.reset();
  if (state.counts.step_marks == 0 && !found) return {};
  std::vector<Loop> loops = {state.counts.step_marks > 0 ? LoopOfMarks(tree, state, found) : LoopOf(tree, *found)};

  std::vector<TimeSpan> windows = {{kAllTime.from, loops[0].times.start()}, {loops[0].times.end(), kAllTime.to}};
  while (!windows.empty() && loops.size() < kMaxLoops) {
    const TimeSpan window = windows.back();
    windows.pop_back();
    const std::optional<LoopChoice> other = ChooseLoop(tree, state.definitions, window);
    if (!other || other->kind == LoopKind::kPlain || tree.nodes()[other->head].first.time < window.from) continue;
    loops.push_back(LoopOf(tree, *other));
    windows.push_back({window.from, loops.back().times.start()});
    windows.push_back({other->end.time, window.to});
  }
  return loops;
}

Steps DescribeSteps(const CallTree& tree, const std::vector<Loop>& loops, Sites& sites) {
  const Loop& loop = loops.front();
  const StepClock& times = loop.times;
  const std::int64_t total = times.steps();
  Steps steps{.count = total, .loop = loop.kind, .head = loop.head, .end = times.end()};
  if (const Node& head = tree.nodes()[loop.head]; loop.head != CallTree::kMarks) {
    const bool of_call = tree.nodes()[head.is_counter ? head.parent : loop.head].is_recorded;
    steps.counted_by = of_call           ? Steps::CountedBy::kCalls
                       : head.is_counter ? Steps::CountedBy::kRepeatingAllocations
                                         : Steps::CountedBy::kVisits;
    // The first line of a turn can be a library's, as in a thread that is started for each.
    steps.site = sites.OfStack(sites.OfStack(head.stack).own ? head.stack : tree.nodes()[loop.counted].stack);
  }
  TimeSpan until_next_loop = {times.start(), kAllTime.to};
  for (const Loop& other : loops) {
    if (other.times.start() > times.start()) until_next_loop.to = std::min(until_next_loop.to, other.times.start());
  }
  if (loop.kind == LoopKind::kTraining) steps.updates = tree.UpdatesFrom(until_next_loop);
  const std::int64_t per_row = 1 + (std::max<std::int64_t>(total, 1) - 1) / static_cast<std::int64_t>(kMaxStepRows);
  for (const CallTree::DevicePeaks& device : tree.peaks()) steps.devices.push_back(device.device);

  bool open = false;  // whether the last row takes the peaks that come
  const auto close = [&](std::int64_t step) {
    if (open) steps.rows.back().count = std::max<std::int64_t>(step - steps.rows.back().first, 1);
    open = false;
  };
  const auto start_row = [&](std::int64_t step, Nanos time) {
    close(step);
    steps.rows.push_back({.first = step,
                          .start = time,
                          .peaks = std::vector<std::int64_t>(steps.devices.size()),
                          .exact = !steps.partial || loop.exact_after_gaps});
    open = true;
  };
  const std::vector<Visit>& log = tree.log();
  const std::vector<std::size_t> places = tree.VisitsAndGaps(loop.head);
  std::int64_t latest = 0;  // the last step that is known to have begun
  for (std::size_t i = 0; i < log.size() && log[i].time < times.end(); ++i) {
    const Visit& visit = log[i];
    const Nanos next = i + 1 < log.size() ? log[i + 1].time : times.end();
    if (visit.node == CallTree::kGaps) {
      close(latest + 1);
      steps.partial = true;
      steps.gap_ends.push_back({.first = times.StepAt(visit.time), .start = visit.time, .peaks = {}});
    } else if (std::ranges::binary_search(places, i)) {
      latest = times.StepAt(visit.time);
      if (!open || latest - steps.rows.back().first >= per_row) start_row(latest, visit.time);
    } else if (steps.rows.empty() && !steps.partial && next > times.start()) {
      start_row(0, times.start());
    }
    for (std::size_t device = 0; open && device < steps.devices.size(); ++device) {
      std::int64_t& peak = steps.rows.back().peaks[device];
      peak = std::max(peak, tree.peaks()[device].peaks[i]);
    }
  }
  close(total);
  steps.rows.shrink_to_fit();
  return steps;
}

}  // namespace memtrace
