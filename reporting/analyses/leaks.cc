#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "reporting/analyses/analyses.h"
#include "reporting/analyses/piling.h"
#include "reporting/analyses/ranking.h"

namespace memtrace {
namespace {

using format::Kind;

// A site's piles in one loop, added up.
struct SitePiles {
  const Site* site = nullptr;
  int device = format::kCpuDevice;
  const Loop* loop = nullptr;
  Piling total;
  Piling largest;
  ContextId context = 0;  // of the largest pile
  std::int64_t in_graph = 0;
  ContextId saved_at = 0;
};

// Optimizer state and gradients are made when a parameter first takes part, which can be in any step.
bool IsLazyModelState(const Survivors::Pile& pile, const StepClock& clock, ProcessFacts& facts) {
  const Categorizer& categorizer = facts.seen.categorizer;
  const Definitions& definitions = facts.state.definitions;
  const Context& context = definitions.contexts[pile.context];
  const CategoryBytes& most = categorizer.highs(context.device).by_category;
  const auto of = [&](Category category) { return most[static_cast<std::size_t>(category)]; };
  constexpr std::int64_t kStatesPerParameter = 4;
  if (facts.seen.roles.Of(pile.context).zone == Zone::kOptimizer) {
    // L-BFGS fills a history of fixed length.
    const auto in_lbfgs = [&](FrameId id) {
      return definitions.files[definitions.frames[id].file].ends_with("/lbfgs.py");
    };
    return std::ranges::any_of(definitions.FramesOf(context.stack), in_lbfgs) ||
           of(Category::kOptimizer) <= kStatesPerParameter * of(Category::kParameters);
  }
  if (!context.in_backward() || of(Category::kGradients) > of(Category::kParameters)) return false;
  std::map<std::int64_t, std::int64_t> by_size;
  return std::ranges::all_of(pile.lives, [&](const Survivors::Life& life) {
    if (!Survived(life, clock)) return true;
    const std::int64_t size = life.bytes / life.count;
    return life.saved_at == 0 && (by_size[size] += life.count) <= categorizer.ParametersOfSize(size);
  });
}

// For a line that is reached by many paths, each too rare to judge by itself.
void Pool(const Survivors::Pile& pile, Survivors::Pile& pool) {
  if (pile.lives.size() > pool.lives.size()) pool.context = pile.context;
  pool.floors.insert(pool.floors.end(), pile.floors.begin(), pile.floors.end());
  pool.lives.insert(pool.lives.end(), pile.lives.begin(), pile.lives.end());
  if (pile.long_lives[0].length() > pool.long_lives[0].length()) pool.long_lives = pile.long_lives;
}

void AddPile(ProcessFacts& facts, const Survivors::Pile& pile, const Piling& piling, bool extended, SitePiles& leak) {
  leak.total.bytes_per_step += piling.bytes_per_step;
  leak.total.bytes += piling.bytes;
  leak.total.blocks += piling.blocks;
  const bool largest = piling.bytes > leak.largest.bytes;
  if (largest) {
    leak.largest = piling;
    leak.context = pile.context;
  }
  for (const Survivors::Life& life : pile.lives) {
    if (life.saved_at == 0 || !Survived(life, leak.loop->clock)) continue;
    if (!extended && !facts.seen.graphs.StillHolds(life.saved_at, life.born, leak.loop->clock)) continue;
    leak.in_graph += life.bytes;
    if (largest) leak.saved_at = life.saved_at;
  }
}

bool KeepsGraph(const SitePiles& leak) { return 2 * leak.in_graph > leak.total.bytes; }

std::int64_t PeakOf(const SitePiles& leak, const ProcessState& state) {
  return state.level(leak.device, format::GaugeOf(state.context(leak.context).kind)).peak;
}

std::vector<SitePiles> LeaksOf(ProcessFacts& facts, const Loop& loop) {
  const ProcessState& state = facts.state;
  const bool extended = !facts.seen.graphs.Extenders(loop.clock).empty();
  std::vector<SitePiles> leaks;
  std::map<std::pair<const Site*, int>, std::size_t> places;
  const auto judge = [&](const Survivors::Pile& pile) {
    std::optional<Piling> piling = JudgePiling(pile, loop.clock);
    // Without training, such a line is as likely to be generation's tokens or its cache.
    if (!piling && loop.kind == LoopKind::kTraining &&
        AppendsToItself(facts.sites.SourceOf(facts.sites.Of(pile.context)))) {
      piling = JudgeLengthening(pile.chain, loop.clock);
    }
    if (!piling || piling->bytes_per_step <= 0) return false;
    if (IsLazyModelState(pile, loop.clock, facts)) return true;
    const Site& site = facts.sites.Of(pile.context);
    const int device = state.context(pile.context).device;
    const auto [place, added] = places.try_emplace({&site, device}, leaks.size());
    if (added) leaks.push_back({.site = &site, .device = device, .loop = &loop});
    AddPile(facts, pile, *piling, extended, leaks[place->second]);
    return true;
  };
  // By site, innermost frame, device and kind.
  std::map<std::tuple<std::string_view, FrameId, int, Kind>, Survivors::Pile> pools;
  for (const Survivors::Pile& pile : facts.piles) {
    const Context& context = state.context(pile.context);
    const auto survived = [&](const Survivors::Life& life) { return Survived(life, loop.clock); };
    if (context.kind == Kind::kHeapSample || std::ranges::none_of(pile.lives, survived) || judge(pile)) continue;
    const FrameId innermost = state.definitions.stacks[context.stack].frame;
    Pool(pile, pools[{facts.sites.Of(pile.context).id, innermost, context.device, context.kind}]);
  }
  for (const auto& [key, pool] : pools) judge(pool);

  // An evaluation beside the main loop is there to collect results. Only a graph, or a good part of the peak, is news.
  const Loop& main = facts.loops.front();
  if (&loop != &main && loop.kind != LoopKind::kTraining) {
    std::erase_if(leaks, [&](const SitePiles& leak) {
      return !KeepsGraph(leak) &&
             (loop.clock.start() < main.clock.start() || 10 * leak.total.bytes < PeakOf(leak, state));
    });
  }
  std::ranges::stable_sort(leaks, std::greater(), [](const SitePiles& leak) { return leak.total.bytes_per_step; });
  return leaks;
}

// Of the lines that extend a graph, one that saves these very blocks is the likeliest to hold them.
const Site* ExtenderOf(const SitePiles& leak, ProcessFacts& facts) {
  const std::vector<ContextId> extenders = facts.seen.graphs.Extenders(leak.loop->clock);
  for (const ContextId context : extenders) {
    if (leak.saved_at != 0 && &facts.sites.Of(context) == &facts.sites.Of(leak.saved_at))
      return &facts.sites.Of(context);
  }
  return extenders.empty() ? nullptr : &facts.sites.Of(extenders.front());
}

void ExplainGraph(const SitePiles& leak, const Site* extender, ProcessFacts& facts, Leak& figures) {
  const KeptGraphs& graphs = facts.seen.graphs;
  figures.loop_calls_backward = leak.loop->kind == LoopKind::kTraining;
  if (!figures.loop_calls_backward && leak.saved_at != 0 && !graphs.NeverBackpropagated(leak.saved_at) &&
      graphs.BackwardFollows(leak.loop->clock)) {
    figures.keeper = GraphKeeper::kBackwardAfterLoop;
  } else if (extender != nullptr) {
    figures.keeper = GraphKeeper::kExtended;
  } else if (graphs.retaining_call() != 0) {
    figures.keeper = GraphKeeper::kRetained;
    figures.retaining_call = facts.sites.Of(graphs.retaining_call());
  }
}

std::optional<Forecast> ForecastOn(int device, double bytes_per_step, const ProcessState& state,
                                   const ProcessReport& process) {
  using Room = Forecast::Room;
  const auto there = [&](const Oom& oom) { return oom.device == DeviceName(device); };
  // A program that an OOM ended has no steps left.
  if (process.ending != Ending::kRunning && process.exit_status != 0 && std::ranges::any_of(process.ooms, there))
    return std::nullopt;
  const std::int64_t peak = state.level(device, format::Gauge::kTensors).peak;
  if (device != format::kCpuDevice) {
    const std::int64_t used = std::max(peak, state.level(device, format::Gauge::kReserved).peak);
    return Extrapolate(Room::kCard, process.FindDevice(device)->capacity, used, bytes_per_step);
  }
  if (state.info.settings.limit) return Extrapolate(Room::kLimit, *state.info.settings.limit, peak, bytes_per_step);
  return Extrapolate(Room::kHost, process.memory.limit, process.rss_peak_bytes, bytes_per_step);
}

}  // namespace

void FindLeaks(ProcessFacts& facts, ProcessReport& process) {
  const ProcessState& state = facts.state;
  std::set<std::pair<const Site*, int>> reported;
  for (const Loop& loop : facts.loops) {
    const bool main_loop = &loop == &facts.loops.front();
    const std::vector<SitePiles> leaks = LeaksOf(facts, loop);
    std::map<int, double> rates;  // by device; its largest leak takes the entry
    for (const SitePiles& leak : leaks) rates[leak.device] += leak.total.bytes_per_step;
    bool graph_explained = false;

    for (const SitePiles& leak : leaks) {
      Finding finding{.kind = FindingKind::kLeak, .device = DeviceName(leak.device), .site = *leak.site};
      if (!reported.emplace(leak.site, leak.device).second) continue;
      finding.bytes_per_step = std::max<std::int64_t>(std::llround(leak.total.bytes_per_step), 1);

      finding.importance = GrowthImportance(leak.total.bytes, PeakOf(leak, state));
      Leak& figures = finding.figures.emplace<Leak>(Leak{.blocks_are = state.context(leak.context).kind,
                                                         .kept_bytes = leak.total.bytes,
                                                         .kept_blocks = leak.total.blocks,
                                                         .peak_bytes = PeakOf(leak, state),
                                                         .steps = loop.clock.steps(),
                                                         .period = std::llround(leak.largest.period),
                                                         .in_main_loop = main_loop,
                                                         .lengthens = leak.largest.lengthens});
      if (const Site* origin = facts.sites.OriginOf(leak.context)) figures.origin = *origin;
      finding.in_worker = state.info.worker;
      // The scalars that an operator saves are wrapped in tensors that show no mark.
      const Site* extender = ExtenderOf(leak, facts);
      if (KeepsGraph(leak) || (graph_explained && extender == leak.site)) {
        finding.cause = Cause::kKeptGraph;
        if (extender != nullptr) finding.extended_at = *extender;
        ExplainGraph(leak, extender, facts, figures);
        if (std::exchange(graph_explained, true)) figures.keeper = GraphKeeper::kSameAsAbove;
      }
      if (auto rate = rates.extract(leak.device))
        finding.forecast = ForecastOn(leak.device, rate.mapped(), state, process);
      if (main_loop && state.context(leak.context).kind == Kind::kBorrowed) {
        process.memory.borrowed_per_step += leak.total.bytes_per_step;
      }
      process.findings.push_back(std::move(finding));
    }
  }
}

void PlaceOutsideMemory(ProcessFacts& facts, ProcessReport& process) {
  ProcessMemory& memory = process.memory;
  const StepClock no_steps;
  const StepClock& clock = facts.loops.empty() ? no_steps : facts.loops.front().clock;
  if (const std::vector<ContextId> extenders = facts.seen.graphs.Extenders(clock); !extenders.empty()) {
    memory.graph_site = facts.sites.Of(extenders.front());
  }

  // The first step makes what is made once, and the last holds what every step holds.
  const Nanos settled = clock.StartOf(1);
  const Nanos last_step = clock.steps() == 0 ? Survivors::kNever - 1 : clock.StartOf(clock.steps() - 1);
  std::map<const Site*, std::size_t> places;
  for (const Survivors::Pile& pile : facts.piles) {
    if (facts.state.context(pile.context).kind != Kind::kHeapSample) continue;
    for (const Survivors::Life& life : pile.lives) {
      if (life.freed <= last_step || (life.freed != Survivors::kNever && life.born >= last_step)) continue;
      const Site& site = facts.sites.Of(pile.context);
      const auto [place, added] = places.try_emplace(&site, memory.heap_sites.size());
      if (added) memory.heap_sites.push_back({.site = site});
      HeapSite& sum = memory.heap_sites[place->second];
      sum.bytes += life.bytes;
      if (life.youngest >= settled && life.born < last_step) sum.grown_bytes += life.bytes;
    }
  }
  std::ranges::stable_sort(memory.heap_sites, std::greater(), &HeapSite::bytes);
}

}  // namespace memtrace
