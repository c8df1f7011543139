#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "reporting/analyses/analyses.h"
#include "reporting/analyses/ranking.h"

namespace memtrace {
namespace {

// Less than this, or than a tenth of the peak, is not worth a change.
constexpr std::int64_t kLeastSaving = 1 << 20;

struct Peak {
  const DeviceUsage& device;
  Snapshot snapshot;
  ProcessFacts& facts;
  const ProcessReport& process;

  [[nodiscard]] std::int64_t bytes() const { return device.peak.bytes; }
  [[nodiscard]] std::int64_t High(Phase phase) const {
    return facts.seen.categorizer.highs(device.device).by_phase[static_cast<std::size_t>(phase)];
  }
  [[nodiscard]] bool Is(const LabelledBlock& block, Category category) const {
    return facts.seen.categorizer.CategoryOf(block, block.label) == category;
  }
};

struct Advice {
  Cause cause;
  const Site* site = nullptr;
  Saving figures;
};

// Some of the blocks at the peak.
struct Part {
  std::vector<const LabelledBlock*> blocks;
  std::int64_t bytes = 0;
  const LabelledBlock* largest = nullptr;
  const Site* site = nullptr;  // that holds the most of them
};

template <typename Accept>
Part Select(const Peak& peak, Accept accept) {
  Part part;
  std::map<const Site*, std::int64_t> by_site;
  for (const LabelledBlock& block : peak.snapshot.blocks) {
    if (!accept(block)) continue;
    part.blocks.push_back(&block);
    part.bytes += block.size;
    if (part.largest == nullptr || block.size > part.largest->size) part.largest = &block;
    const Site* site = &peak.facts.sites.Of(block.context);
    by_site[site] += block.size;
    if (part.site == nullptr || by_site[site] > by_site[part.site]) part.site = site;
  }
  return part;
}

bool IsActivation(const Peak& peak, const LabelledBlock& block) {
  return block.saved() && peak.Is(block, Category::kActivations);
}

bool KeepsGraph(const Peak& peak) {
  return std::ranges::any_of(peak.process.findings, [](const Finding& f) { return f.cause == Cause::kKeptGraph; });
}

std::optional<Advice> NoGrad(const Peak& peak) {
  const Part unused = Select(peak, [&](const LabelledBlock& block) {
    return IsActivation(peak, block) && peak.facts.seen.graphs.NeverBackpropagated(block.saved_at);
  });
  if (unused.blocks.empty() || KeepsGraph(peak)) return std::nullopt;
  // A program that failed in its first forward may have been on its way to backward.
  const ProcessReport& process = peak.process;
  const bool failed = process.exit_status != 0 || !process.ooms.empty();
  if (failed && process.steps.count < 2) return std::nullopt;
  // Without the graph, a layer's input and output are still alive together.
  const std::int64_t saving =
      std::min(unused.bytes - unused.largest->size / unused.largest->count,
               peak.bytes() - std::max(peak.High(Phase::kBackward), peak.High(Phase::kOptimizer)));
  return Advice{Cause::kNoGrad, unused.site, {unused.bytes, peak.bytes(), saving}};
}

std::optional<Advice> OptimizerTemporaries(const Peak& peak) {
  if (peak.device.peak.phase != Phase::kOptimizer) return std::nullopt;
  const Part temporaries = Select(peak, [&](const LabelledBlock& block) {
    return peak.facts.seen.roles.Of(block.context).zone == Zone::kOptimizer && peak.Is(block, Category::kTemporaries);
  });
  if (temporaries.blocks.empty()) return std::nullopt;
  bool all_at_once = false;
  bool can_fuse = false;
  const Definitions& definitions = peak.facts.state.definitions;
  for (const FrameId id : definitions.FramesOf(definitions.contexts[temporaries.largest->context].stack)) {
    const std::string& function = definitions.frames[id].function;
    all_at_once = all_at_once || absl::StartsWith(function, "_multi_tensor_");
    can_fuse = can_fuse || function == "adam" || function == "adamw" || function == "sgd";
  }
  if (!all_at_once && !can_fuse) return std::nullopt;
  // One parameter at a time still takes a few temporaries of its size.
  const std::int64_t remaining = can_fuse ? 0 : std::min(2 * temporaries.largest->size, temporaries.bytes);
  const std::int64_t elsewhere =
      std::max({peak.High(Phase::kForward), peak.High(Phase::kBackward), peak.High(Phase::kUnknown)});
  const std::int64_t saving = std::min(temporaries.bytes - remaining, peak.bytes() - elsewhere);
  return Advice{
      Cause::kOptimizerTemporaries, temporaries.site, {temporaries.bytes, peak.bytes(), saving, can_fuse, all_at_once}};
}

std::optional<Advice> CheckpointLoad(const Peak& peak) {
  const Part copies = Select(peak, [&](const LabelledBlock& block) {
    return block.label == Categorizer::Label::kLoaded &&
           peak.facts.seen.categorizer.IsParameterSize(block.size / block.count);
  });
  const std::int64_t parameters = peak.device.peak.categories[static_cast<std::size_t>(Category::kParameters)];
  if (copies.blocks.empty() || parameters == 0 || 2 * copies.bytes < parameters) return std::nullopt;
  const std::int64_t without = peak.facts.seen.categorizer.highs(peak.device.device).without_loaded;
  return Advice{Cause::kCheckpointLoad,
                copies.site,
                {copies.bytes, peak.bytes(), std::min(copies.bytes, peak.bytes() - without)}};
}

std::optional<Advice> ActivationCheckpoints(const Peak& peak) {
  constexpr std::int64_t kLeastLayers = 4;
  if (KeepsGraph(peak) || peak.facts.state.counts.backward_calls == 0) return std::nullopt;
  // What an earlier step left behind is held by something else.
  const std::vector<StepRow>& rows = peak.process.steps.rows;
  const auto next_step = std::ranges::upper_bound(rows, peak.snapshot.at.time, {}, &StepRow::start);
  const Nanos step_start = next_step == rows.begin() ? 0 : std::prev(next_step)->start;
  const auto recomputable = [&](const LabelledBlock& block) {
    if (block.born.time < step_start) return false;
    const Role role = peak.facts.seen.roles.Of(block.context);
    return IsActivation(peak, block) && !role.in_backward &&
           !peak.facts.seen.graphs.NeverBackpropagated(block.saved_at);
  };
  // Layers that repeat leave blocks of one size at one stack.
  const auto key = [&](const LabelledBlock& block) {
    return std::pair(peak.facts.state.context(block.context).stack, block.size / block.count);
  };
  std::map<std::pair<StackId, std::int64_t>, std::int64_t> repeats;
  for (const LabelledBlock* block : Select(peak, recomputable).blocks) repeats[key(*block)] += block->count;
  const Part layers = Select(
      peak, [&](const LabelledBlock& block) { return recomputable(block) && repeats[key(block)] >= kLeastLayers; });
  if (layers.blocks.empty() || 3 * layers.bytes < peak.bytes()) return std::nullopt;
  // One layer is alive while it is recomputed.
  const std::int64_t saving = std::min(layers.bytes - layers.bytes / repeats[key(*layers.largest)],
                                       peak.bytes() - peak.High(Phase::kOptimizer));
  return Advice{Cause::kActivationCheckpointing, layers.site, {layers.bytes, peak.bytes(), saving}};
}

}  // namespace

void FindSavings(ProcessFacts& facts, ProcessReport& process) {
  for (const DeviceUsage& device : process.devices) {
    if (!device.peak.sites_exact || device.peak.bytes < kLeastSaving) continue;
    const Peak peak{device, facts.seen.moments.AtPeak(device.device, format::Gauge::kTensors), facts, process};
    for (const auto consider : {NoGrad, OptimizerTemporaries, CheckpointLoad, ActivationCheckpoints}) {
      const std::optional<Advice> advice = consider(peak);
      if (!advice || advice->figures.saving_bytes < std::max(kLeastSaving, peak.bytes() / 10)) continue;
      process.findings.push_back({.kind = FindingKind::kPeak,
                                  .cause = advice->cause,
                                  .figures = advice->figures,
                                  .device = device.name,
                                  .site = *advice->site,
                                  .importance = SavingImportance(advice->figures.saving_bytes, peak.bytes())});
    }
  }
}

}  // namespace memtrace
