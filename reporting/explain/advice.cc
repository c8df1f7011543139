#include "reporting/explain/advice.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "reporting/explain/wording.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

// Less than this, or than a tenth of the peak, is not worth a change.
constexpr std::int64_t kLeastSaving = 1 << 20;

struct Peak {
  const DeviceUsage& device;
  Snapshot snapshot;
  Categorizer& categorizer;
  const KeptGraphs& graphs;
  Sites& sites;
  const ProcessReport& process;

  [[nodiscard]] std::int64_t bytes() const { return device.peak.bytes; }
  [[nodiscard]] std::int64_t High(Phase phase) const {
    return categorizer.highs(device.device).by_phase[static_cast<std::size_t>(phase)];
  }
  [[nodiscard]] std::string Share(std::int64_t part) const {
    return absl::StrCat(FormatBytes(part), " (", FormatPercent(part, bytes()), ") of the peak",
                        OnDevice(device.device));
  }
};

struct Advice {
  std::string cause;
  const Site* site = nullptr;
  std::int64_t saving = 0;
  std::string sentences;  // the last one is completed by " would save up to ..."
};

// Some of the blocks at the peak.
struct Part {
  std::vector<const Block*> blocks;
  std::int64_t bytes = 0;
  const Block* largest = nullptr;
  const Site* site = nullptr;  // that holds the most of them
};

template <typename Accept>
Part Select(const Peak& peak, Accept accept) {
  Part part;
  std::map<const Site*, std::int64_t> by_site;
  for (const Block& block : peak.snapshot.blocks) {
    if (!accept(block)) continue;
    part.blocks.push_back(&block);
    part.bytes += block.size;
    if (part.largest == nullptr || block.size > part.largest->size) part.largest = &block;
    const Site* site = &peak.sites.Of(block.context);
    by_site[site] += block.size;
    if (part.site == nullptr || by_site[site] > by_site[part.site]) part.site = site;
  }
  return part;
}

bool IsActivation(const Peak& peak, const Block& block) {
  return block.saved() && peak.categorizer.CategoryOf(block) == Category::kActivations;
}

bool KeepsGraph(const Peak& peak) {
  return std::ranges::any_of(peak.process.findings, [](const Finding& f) { return f.cause == "kept_graph"; });
}

std::optional<Advice> NoGrad(const Peak& peak) {
  const Part unused = Select(peak, [&](const Block& block) {
    return IsActivation(peak, block) && peak.graphs.NeverBackpropagated(block.saved_at);
  });
  if (unused.blocks.empty() || KeepsGraph(peak)) return std::nullopt;
  // A program that failed in its first forward may have been on its way to backward.
  const ProcessReport& process = peak.process;
  const bool failed = process.exit_status != 0 || !process.ooms.empty();
  if (failed && process.steps < 2) return std::nullopt;
  // Without the graph, a layer's input and output are still alive together.
  const std::int64_t saving =
      std::min(unused.bytes - unused.largest->size / unused.largest->count,
               peak.bytes() - std::max(peak.High(Phase::kBackward), peak.High(Phase::kOptimizer)));
  return Advice{"no_grad", unused.site, saving,
                absl::StrCat(peak.Share(unused.bytes), " is saved for a backward pass that never comes, most of it at ",
                             SiteWords(*unused.site), ". Running that code under torch.no_grad()")};
}

std::optional<Advice> OptimizerTemporaries(const Peak& peak) {
  if (peak.device.peak.phase != PhaseName(Phase::kOptimizer)) return std::nullopt;
  const Part temporaries = Select(peak, [&](const Block& block) {
    return peak.categorizer.roles().Of(block.context).zone == Zone::kOptimizer &&
           peak.categorizer.CategoryOf(block) == Category::kTemporaries;
  });
  if (temporaries.blocks.empty()) return std::nullopt;
  bool all_at_once = false;
  bool can_fuse = false;
  const Definitions& definitions = peak.sites.state().definitions;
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
  const char* const fix = !all_at_once ? "fused=True" : can_fuse ? "fused=True, or foreach=False," : "foreach=False";
  return Advice{"optimizer_temporaries", temporaries.site,
                std::min(temporaries.bytes - remaining, peak.bytes() - elsewhere),
                absl::StrCat(peak.Share(temporaries.bytes), " is temporaries of the optimizer step at ",
                             SiteWords(*temporaries.site), ". Making the optimizer with ", fix)};
}

std::optional<Advice> CheckpointLoad(const Peak& peak) {
  const Part copies = Select(peak, [&](const Block& block) {
    return Categorizer::IsLoadedCopy(block) && peak.categorizer.IsParameterSize(block.size / block.count);
  });
  const std::int64_t parameters = peak.device.peak.categories[static_cast<std::size_t>(Category::kParameters)];
  if (copies.blocks.empty() || parameters == 0 || 2 * copies.bytes < parameters) return std::nullopt;
  return Advice{"checkpoint_load", copies.site,
                std::min(copies.bytes, peak.bytes() - peak.categorizer.highs(peak.device.device).without_loaded),
                absl::StrCat(peak.Share(copies.bytes), " is a checkpoint read at ", SiteWords(*copies.site),
                             ", held beside the model's own weights. Loading it with ",
                             peak.device.device == format::kCpuDevice ? "mmap=True" : "map_location=\"cpu\"",
                             ", and dropping it after load_state_dict,")};
}

std::optional<Advice> ActivationCheckpoints(const Peak& peak) {
  constexpr std::int64_t kLeastLayers = 4;
  if (KeepsGraph(peak) || peak.sites.state().counts.backward_calls == 0) return std::nullopt;
  // What an earlier step left behind is held by something else.
  const std::vector<StepRow>& rows = peak.process.step_detail.rows;
  const auto next_step = std::ranges::upper_bound(rows, peak.snapshot.at.time, {}, &StepRow::start);
  const Nanos step_start = next_step == rows.begin() ? 0 : std::prev(next_step)->start;
  const auto recomputable = [&](const Block& block) {
    if (block.born.time < step_start) return false;
    const Role role = peak.categorizer.roles().Of(block.context);
    return IsActivation(peak, block) && !role.in_backward && !peak.graphs.NeverBackpropagated(block.saved_at);
  };
  // Layers that repeat leave blocks of one size at one stack.
  const auto key = [&](const Block& block) {
    return std::pair(peak.sites.state().context(block.context).stack, block.size / block.count);
  };
  std::map<std::pair<StackId, std::int64_t>, std::int64_t> repeats;
  for (const Block* block : Select(peak, recomputable).blocks) repeats[key(*block)] += block->count;
  const Part layers =
      Select(peak, [&](const Block& block) { return recomputable(block) && repeats[key(block)] >= kLeastLayers; });
  if (layers.blocks.empty() || 3 * layers.bytes < peak.bytes()) return std::nullopt;
  // One layer is alive while it is recomputed.
  const std::int64_t saving = std::min(layers.bytes - layers.bytes / repeats[key(*layers.largest)],
                                       peak.bytes() - peak.High(Phase::kOptimizer));
  return Advice{
      "activation_checkpointing", layers.site, saving,
      absl::StrCat(peak.Share(layers.bytes), " is activations that repeated layers save for backward, most of it at ",
                   SiteWords(*layers.site),
                   ". At the cost of a second forward pass, wrapping each layer in torch.utils.checkpoint")};
}

}  // namespace

void Advise(const DeviceUsage& device, Categorizer& categorizer, const KeptGraphs& graphs, Sites& sites,
            ProcessReport& process) {
  if (!device.peak.sites_exact || device.peak.bytes < kLeastSaving) return;
  const Peak peak{device, sites.state().AtPeak(device.device, format::Gauge::kTensors), categorizer, graphs, sites,
                  process};
  for (const auto consider : {NoGrad, OptimizerTemporaries, CheckpointLoad, ActivationCheckpoints}) {
    const std::optional<Advice> advice = consider(peak);
    if (!advice || advice->saving < std::max(kLeastSaving, peak.bytes() / 10)) continue;
    process.findings.push_back(
        {.kind = "peak",
         .device = device.name,
         .site = *advice->site,
         .message = absl::StrCat(advice->sentences, " would save up to ", FormatBytes(advice->saving), "."),
         .importance = AdviceImportance(advice->saving, peak.bytes()),
         .figures = {{"saving_bytes", advice->saving}},
         .cause = advice->cause});
  }
}

}  // namespace memtrace
