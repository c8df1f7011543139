#include "reporting/explain/leaks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/explain/piling.h"
#include "reporting/explain/wording.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

using format::Kind;

// A site's piles in one loop, added up.
struct Leak {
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
bool IsLazyModelState(const Survivors::Pile& pile, const StepClock& clock, Categorizer& categorizer, Sites& sites) {
  const Definitions& definitions = sites.state().definitions;
  const Context& context = definitions.contexts[pile.context];
  const CategoryBytes& most = categorizer.highs(context.device).by_category;
  const auto of = [&](Category category) { return most[static_cast<std::size_t>(category)]; };
  constexpr std::int64_t kStatesPerParameter = 4;
  if (categorizer.roles().Of(pile.context).zone == Zone::kOptimizer) {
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
  pool.lives.insert(pool.lives.end(), pile.lives.begin(), pile.lives.end());
  if (pile.longest_freed - pile.longest_born > pool.longest_freed - pool.longest_born) {
    pool.longest_born = pile.longest_born;
    pool.longest_freed = pile.longest_freed;
  }
}

void AddPile(const LeakEvidence& evidence, const Survivors::Pile& pile, const Piling& piling, bool extended,
             Leak& leak) {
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
    if (!extended && !evidence.graphs.StillHolds(life.saved_at, life.born, leak.loop->clock)) continue;
    leak.in_graph += life.bytes;
    if (largest) leak.saved_at = life.saved_at;
  }
}

bool KeepsGraph(const Leak& leak) { return 2 * leak.in_graph > leak.total.bytes; }

std::int64_t PeakOf(const Leak& leak, const ProcessState& state) {
  return state.level(leak.device, format::GaugeOf(state.context(leak.context).kind)).peak;
}

std::vector<Leak> LeaksOf(const LeakEvidence& evidence, const Loop& loop, Sites& sites) {
  const ProcessState& state = sites.state();
  const bool extended = !evidence.graphs.Extenders(loop.clock).empty();
  std::vector<Leak> leaks;
  std::map<std::pair<const Site*, int>, std::size_t> places;
  const auto judge = [&](const Survivors::Pile& pile) {
    std::optional<Piling> piling = JudgePiling(pile, loop.clock);
    // Without training, such a line is as likely to be generation's tokens or its cache.
    if (!piling && loop.kind == LoopKind::kTraining && AppendsToItself(sites.Of(pile.context).source)) {
      piling = JudgeLengthening(pile.chain, loop.clock);
    }
    if (!piling || piling->bytes_per_step <= 0) return false;
    if (IsLazyModelState(pile, loop.clock, evidence.categorizer, sites)) return true;
    const Site& site = sites.Of(pile.context);
    const int device = state.context(pile.context).device;
    const auto [place, added] = places.try_emplace({&site, device}, leaks.size());
    if (added) leaks.push_back({.site = &site, .device = device, .loop = &loop});
    AddPile(evidence, pile, *piling, extended, leaks[place->second]);
    return true;
  };
  // By site, innermost frame, device and kind.
  std::map<std::tuple<std::string_view, FrameId, int, Kind>, Survivors::Pile> pools;
  for (const Survivors::Pile& pile : evidence.survivors.piles()) {
    const Context& context = state.context(pile.context);
    const auto survived = [&](const Survivors::Life& life) { return Survived(life, loop.clock); };
    if (context.kind == Kind::kHeapSample || std::ranges::none_of(pile.lives, survived) || judge(pile)) continue;
    const FrameId innermost = state.definitions.stacks[context.stack].frame;
    Pool(pile, pools[{sites.Of(pile.context).id, innermost, context.device, context.kind}]);
  }
  for (const auto& [key, pool] : pools) judge(pool);

  // An evaluation beside the main loop is there to collect results. Only a graph, or a good part of the peak, is news.
  const Loop& main = evidence.loops.front();
  if (&loop != &main && loop.kind != LoopKind::kTraining) {
    std::erase_if(leaks, [&](const Leak& leak) {
      return !KeepsGraph(leak) &&
             (loop.clock.start() < main.clock.start() || 10 * leak.total.bytes < PeakOf(leak, state));
    });
  }
  std::ranges::stable_sort(leaks, std::greater(), [](const Leak& leak) { return leak.total.bytes_per_step; });
  return leaks;
}

std::string Fact(const Leak& leak, bool main_loop, Sites& sites) {
  const Context& context = sites.state().context(leak.context);
  const std::int64_t steps = leak.loop->clock.steps();
  const std::string unit = sites.state().info.worker ? "batch" : main_loop ? "step" : "turn";
  const char* const what = context.kind == Kind::kSharedReceived || context.kind == Kind::kSharedCreated
                               ? " shared memory"
                           : context.kind == Kind::kBorrowed ? " borrowed storage"
                           : context.kind == Kind::kMapped   ? " mapped storage"
                           : context.kind == Kind::kPinned   ? " pinned memory"
                                                             : "";
  std::string text = absl::StrCat(SiteWords(*leak.site), " keeps ", FormatRate(leak.total.bytes_per_step), " more",
                                  what, OnDevice(leak.device), " every ", unit, main_loop ? "" : " of its own loop");
  if (const std::int64_t period = std::llround(leak.largest.period); period > 1) {
    absl::StrAppend(&text, " on average (about one ", unit, " in ", FormatCount(period), " adds to it)");
  }
  absl::StrAppend(&text, ": ", FormatBytes(leak.total.bytes), " in ", Counted(leak.total.blocks, "block"), " after ",
                  Counted(steps, unit, unit == "batch" ? "batches" : ""));
  const std::int64_t peak = sites.state().level(leak.device, format::Gauge::kTensors).peak;
  if (format::GaugeOf(context.kind) == format::Gauge::kTensors) {
    absl::StrAppend(&text, ", ", FormatPercent(leak.total.bytes, peak), " of the peak");
  }
  absl::StrAppend(&text, ".");
  if (leak.largest.lengthens) absl::StrAppend(&text, " It is one tensor, which that line makes longer each time.");
  if (const Site* origin = sites.OriginOf(leak.context)) {
    absl::StrAppend(&text, " They come from the backward pass of ", origin->Label(), ".");
  }
  return text;
}

// Of the lines that extend a graph, one that saves these very blocks is the likeliest to hold them.
const Site* ExtenderOf(const Leak& leak, const LeakEvidence& evidence, Sites& sites) {
  const std::vector<ContextId> extenders = evidence.graphs.Extenders(leak.loop->clock);
  for (const ContextId context : extenders) {
    if (leak.saved_at != 0 && &sites.Of(context) == &sites.Of(leak.saved_at)) return &sites.Of(context);
  }
  return extenders.empty() ? nullptr : &sites.Of(extenders.front());
}

std::string GraphAdvice(const Leak& leak, const Site* extender, const LeakEvidence& evidence, Sites& sites) {
  std::string text = " These blocks are saved for backward, so an autograd graph is being kept.";
  if (leak.loop->kind != LoopKind::kTraining && leak.saved_at != 0 &&
      !evidence.graphs.NeverBackpropagated(leak.saved_at) && evidence.graphs.BackwardFollows(leak.loop->clock)) {
    if (extender != nullptr) absl::StrAppend(&text, " ", LineWords(*extender), " extends it from step to step.");
    return text + " Backward runs only after the loop: call it in every step, or every few, and detach what is left.";
  }
  if (extender != nullptr) {
    absl::StrAppend(&text, " ", LineWords(*extender),
                    " extends it from step to step: use .detach() or .item() on what that line carries over.");
  } else if (const ContextId call = evidence.graphs.retaining_call(); call != 0) {
    absl::StrAppend(&text, " ", LineWords(sites.Of(call)),
                    " does not free it: let backward free the graph, or keep only detached results.");
  } else {
    absl::StrAppend(&text,
                    " Something holds a result of it, such as a stored loss or output, or an exception with its "
                    "traceback: keep .detach(), .item() or str(error) instead.");
  }
  if (leak.loop->kind == LoopKind::kTraining) return text;
  absl::StrAppend(&text, " This loop never calls backward, so run it under torch.no_grad().");
  return text;
}

Room RoomOn(int device, const ProcessState& state, const ProcessReport& process) {
  const std::int64_t peak = state.level(device, format::Gauge::kTensors).peak;
  if (device != format::kCpuDevice) {
    const auto card = state.cards.find(device);
    if (card == state.cards.end()) return {};
    return {card->second.capacity, std::max(peak, state.level(device, format::Gauge::kReserved).peak), "the card's"};
  }
  if (state.info.settings.limit) return {*state.info.settings.limit, peak, "MEMTRACE_LIMIT's"};
  return HostRoom(process);
}

}  // namespace

void FindLeaks(const LeakEvidence& evidence, Sites& sites, ProcessReport& process) {
  const ProcessState& state = sites.state();
  for (const Loop& loop : evidence.loops) {
    const bool main_loop = &loop == &evidence.loops.front();
    const std::vector<Leak> leaks = LeaksOf(evidence, loop, sites);
    std::map<int, double> rates;  // by device; its largest leak takes the entry
    for (const Leak& leak : leaks) rates[leak.device] += leak.total.bytes_per_step;
    bool graph_explained = false;

    for (const Leak& leak : leaks) {
      Finding finding{.kind = "leak", .device = DeviceName(leak.device), .site = *leak.site};
      const auto same_place = [&](const Finding& other) {
        return other.kind == finding.kind && other.device == finding.device && other.site == finding.site;
      };
      if (std::ranges::any_of(process.findings, same_place)) continue;
      finding.bytes_per_step = std::max<std::int64_t>(std::llround(leak.total.bytes_per_step), 1);
      finding.message = Fact(leak, main_loop, sites);
      finding.importance = GrowthImportance(leak.total.bytes, PeakOf(leak, state));
      finding.figures = {{"kept_bytes", leak.total.bytes}, {"kept_blocks", leak.total.blocks}};
      // The scalars that an operator saves are wrapped in tensors that show no mark.
      const Site* extender = ExtenderOf(leak, evidence, sites);
      if (KeepsGraph(leak) || (graph_explained && extender == leak.site)) {
        finding.cause = "kept_graph";
        if (extender != nullptr) finding.extended_at = *extender;
        finding.message +=
            graph_explained ? " The kept graph holds these too." : GraphAdvice(leak, extender, evidence, sites);
        graph_explained = true;
      }
      if (auto rate = rates.extract(leak.device))
        AddStepsLeft(RoomOn(leak.device, state, process), rate.mapped(), finding);
      if (main_loop && state.context(leak.context).kind == Kind::kBorrowed) {
        process.memory.borrowed_per_step += leak.total.bytes_per_step;
      }
      process.findings.push_back(std::move(finding));
    }
  }
}

void PlaceOutsideMemory(const LeakEvidence& evidence, Sites& sites, ProcessMemory& memory) {
  const StepClock no_steps;
  const StepClock& clock = evidence.loops.empty() ? no_steps : evidence.loops.front().clock;
  if (const std::vector<ContextId> extenders = evidence.graphs.Extenders(clock); !extenders.empty()) {
    memory.graph_site = sites.Of(extenders.front());
  }

  // The first step makes what is made once, and the last holds what every step holds.
  const Nanos settled = clock.StartOf(1);
  const Nanos last_step = clock.steps() == 0 ? Survivors::kNever - 1 : clock.StartOf(clock.steps() - 1);
  std::map<const Site*, std::size_t> places;
  for (const Survivors::Pile& pile : evidence.survivors.piles()) {
    if (sites.state().context(pile.context).kind != Kind::kHeapSample) continue;
    for (const Survivors::Life& life : pile.lives) {
      if (life.freed <= last_step || (life.freed != Survivors::kNever && life.born >= last_step)) continue;
      const Site& site = sites.Of(pile.context);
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
