// The causes of an OOM that lie in memory which the program keeps, and need not.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "reporting/analyses/analyses.h"
#include "reporting/analyses/frameworks.h"
#include "reporting/analyses/oom_cause_finder.h"
#include "reporting/facts/tensors.h"

namespace memtrace {

std::map<std::string, OomCauses::Parts> OomCauses::PartsByHolder() const {
  std::map<std::string, Parts> by_key;
  if (look_ == nullptr) return by_key;
  const auto is_here = [this](const Look::Held& held) {
    const Context& context = facts_.state.context(held.context);
    return context.device == moment_.device.device && format::GaugeOf(context.kind) == format::Gauge::kTensors;
  };
  for (HeldPart& part : HeldParts(*look_, is_here)) by_key[HolderKey(part)].push_back(std::move(part));
  return by_key;
}

// A look gives the context, the bytes and the oldest block of each part. These are the blocks that match that.
template <typename Accept>
Selection OomCauses::BlocksOf(const Parts& parts, Accept accept) const {
  constexpr Nanos kRounding = 1000;
  std::set<const LabelledBlock*> chosen;
  for (const HeldPart& part : parts) {
    const auto same_context = by_context_.find(part.held.context);
    if (same_context == by_context_.end()) continue;
    std::int64_t left = part.held.bytes;
    for (const LabelledBlock* block : same_context->second) {
      if (left <= 0) break;
      if (block->youngest + kRounding < look_->time - part.held.age || block->size > left) continue;
      if (chosen.insert(block).second) left -= block->size;
    }
  }
  std::vector<const LabelledBlock*> blocks(chosen.begin(), chosen.end());
  std::erase_if(blocks, [&](const LabelledBlock* block) { return !accept(*block); });
  return SelectionOf(std::move(blocks), facts_.sites);
}

// The holder with the most of these blocks.
std::optional<Holder> OomCauses::HolderOf(const Selection& part) const {
  const std::set<const LabelledBlock*> wanted(part.blocks.begin(), part.blocks.end());
  const auto is_wanted = [&wanted](const LabelledBlock& block) { return wanted.contains(&block); };
  std::optional<Holder> holder;
  std::int64_t most = 0;
  for (auto [key, parts] : by_holder_) {
    const std::int64_t bytes = BlocksOf(parts, is_wanted).bytes;
    if (bytes <= most) continue;
    most = bytes;
    std::erase_if(parts, [&](const HeldPart& some) { return BlocksOf({some}, is_wanted).blocks.empty(); });
    holder = DescribeHolder(parts, facts_.sites);
  }
  return holder;
}

void OomCauses::AddLeaks() {
  for (const Finding& finding : moment_.process.findings) {
    const auto* leak = std::get_if<Leak>(&finding.figures);
    if (leak == nullptr || finding.device != oom_.device ||
        format::GaugeOf(leak->blocks_are) != format::Gauge::kTensors)
      continue;
    const Selection kept = Select(moment_, [&](const LabelledBlock& block) {
      return std::ranges::count(finding.sites, LineOf(block), [](const SiteRate& part) { return part.site.id; }) != 0;
    });
    if (2 * kept.bytes < leak->kept_bytes) continue;  // it was freed before the OOM
    // A tensor that is made longer each time is itself the request that failed.
    const bool is_request = leak->shape == GrowthShape::kLengthens && finding.site->id == oom_.site.id;
    found_.push_back({finding,
                      {.blocks = kept.blocks,
                       .saves_bytes = std::min(kept.bytes, leak->kept_bytes),
                       .request_scale = is_request ? 0.0 : 1.0},
                      2 * kWaste});  // it explains more than a finding about some of the same blocks
  }
}

// In how many steps these blocks of the loop were made.
std::int64_t OomCauses::StepsOf(const Selection& part) const {
  std::set<std::int64_t> steps;
  for (const LabelledBlock* block : part.blocks) steps.insert(facts_.loops.front().times.StepAt(block->youngest));
  return std::ssize(steps);
}

// Several tensors, nearly all with the shapes of live weights. A checkpoint that was read has advice of its own.
bool OomCauses::IsCopyOfWeights(const Selection& part) const {
  constexpr std::int64_t kLeastTensors = 4;
  std::int64_t bytes = 0;
  std::int64_t count = 0;
  for (const LabelledBlock* block : part.blocks) {
    const Zone zone = facts_.RoleOf(block->context).zone;
    if (block->saved() || block->description.use == format::Use::kWeightCast || zone == Zone::kLoad ||
        zone == Zone::kOptimizer || zone == Zone::kModule || !weight_shapes_.contains(SizesOf(block->description))) {
      continue;
    }
    bytes += block->size;
    count += block->count;
  }
  return count >= kLeastTensors && 10 * bytes >= 9 * part.bytes;
}

void OomCauses::AddWhatHoldersKeep() {
  const auto any = [](const LabelledBlock&) { return true; };
  for (const auto& [key, parts] : by_holder_) {
    const auto add = [&, &parts = parts](Cause cause, Selection part, double weight) -> Saving* {
      if (part.blocks.empty()) return nullptr;
      const Nanos born = part.largest->youngest;
      Saving* saving = Add({cause, std::move(part), {}, DescribeHolder(parts, facts_.sites)}, weight,
                           {.freed_at = std::max(step_start_.event, failure_.before.oom.event)});
      if (!facts_.loops.empty() && facts_.loops.front().times.Contains(born))
        saving->step = facts_.loops.front().times.StepAt(born);
      saving->had_backward = failure_.before.backward.time > born;
      return saving;
    };
    Parts in_traceback = parts;
    std::erase_if(in_traceback, [](const HeldPart& part) {
      return std::ranges::none_of(part.steps, [](const Look::Path* step) { return step->class_name == "traceback"; });
    });
    const auto is_work = [&](const LabelledBlock& block) { return !IsModelState(block); };
    if (add(Cause::kTraceback, BlocksOf(in_traceback, is_work), kWaste) != nullptr) continue;
    if (parts.front().steps.front()->step == format::PathStep::kCycle) {
      add(Cause::kGarbage, BlocksOf(parts, any), kWaste);
      continue;
    }
    const auto is_earlier = [&](const LabelledBlock& block) {
      return block.youngest < step_start_.time && !IsModelState(block);
    };
    Parts in_graph = parts;
    std::erase_if(in_graph, [](const HeldPart& part) { return part.held.tie != format::Tie::kGraph; });
    const auto is_of_loop = [&](const LabelledBlock& block) {
      return is_earlier(block) && block.youngest >= facts_.loops.front().times.start();
    };
    const Selection graph = BlocksOf(in_graph, is_of_loop);
    const bool awaits_backward = std::ranges::all_of(
        graph.blocks, [&](const LabelledBlock* block) { return block->born.time > failure_.before.backward.time; });
    if (const std::int64_t passes = StepsOf(graph); passes > 1 && awaits_backward) {
      add(Cause::kSummedLosses, graph, kWaste)->copies = passes;
      continue;
    }
    if (add(Cause::kEarlierGraph, graph, kWaste) != nullptr) continue;
    if (Selection copy = BlocksOf(parts, is_work); IsCopyOfWeights(copy)) {
      Add({Cause::kWeightsCopy, std::move(copy), {}, DescribeHolder(parts, facts_.sites)}, kSetting);
      continue;
    }
    // A generation needs its earlier steps' results, and a loader's next batch is made a step ahead.
    const bool trains = !facts_.loops.empty() && facts_.loops.front().kind == LoopKind::kTraining;
    const Selection collected = BlocksOf(parts, is_of_loop);
    if (const std::int64_t steps = StepsOf(collected); steps > 1) {
      add(Cause::kCollectedResults, collected, trains ? kMistake : kTradeOff)->copies = steps;
      continue;
    }
    if (!trains) continue;
    const auto is_left_over = [&](const LabelledBlock& block) {
      return is_earlier(block) && block.born.time >= previous_start_ && !moment_.Is(block, Category::kInputs) &&
             block.description.use != format::Use::kScratch;
    };
    add(Cause::kEarlierResult, BlocksOf(parts, is_left_over), kSetting);
  }
}

// The model was called again after an OOM, and the graph that was being built then is still there.
void OomCauses::AddFailedAttempt() {
  const OomHistory::Milestones& before = failure_.before;
  if (before.oom.time == 0 || before.call.time < before.oom.time || before.backward.time > before.oom.time) return;
  const Selection attempt = Select(moment_, [&](const LabelledBlock& block) {
    return IsActivation(moment_, block) && block.born.time > before.backward.time && block.youngest < before.oom.time;
  });
  Add({Cause::kTraceback, attempt, {}, HolderOf(attempt)}, kWaste, {.freed_at = before.oom.event});
}

// An update has used them, and no backward pass has added to them since.
void OomCauses::AddStaleGradients() {
  const OomHistory::Milestones& before = failure_.before;
  const Phase phase = oom_.live->phase;
  if (before.update.time == 0 || before.update.time < before.backward.time || phase == Phase::kBackward ||
      phase == Phase::kOptimizer) {
    return;
  }
  const Selection gradients = Select(moment_, [&](const LabelledBlock& block) {
    return moment_.Is(block, Category::kGradients) && facts_.RoleOf(block.context).zone != Zone::kBuckets;
  });
  Add({Cause::kStaleGradients, gradients, {}, HolderOf(gradients)}, kMistake, {.freed_at = before.update.event});
}

// The largest model that has not run since the model in use was made, or since the previous step began.
void OomCauses::AddIdleModel() {
  std::map<LayerId, Nanos> last_run;
  for (LayerId layer = 1; layer < definitions_.layers.size(); ++layer) {
    Nanos& time = last_run[ModelOf(layer)];
    time = std::max(time, facts_.history.LastRun(layer));
  }
  std::map<LayerId, std::vector<const LabelledBlock*>> state;
  Nanos since = previous_start_;
  for (const LabelledBlock& block : moment_.snapshot.blocks) {
    if (!IsModelState(block)) continue;
    state[ModelOf(block.description.layer)].push_back(&block);
    if (block.parameter()) since = std::max(since, block.youngest);
  }
  const bool one_runs = oom_.tensor.module.has_value();
  Selection largest;
  bool has_run = false;
  for (auto& [layer, blocks] : state) {
    if (layer == 0 || last_run[layer] >= since || (last_run[layer] == 0 && !one_runs)) continue;
    Selection part = SelectionOf(std::move(blocks), facts_.sites);
    if (part.bytes <= largest.bytes) continue;
    largest = std::move(part);
    has_run = last_run[layer] != 0;
  }
  if (largest.blocks.empty()) return;
  const Selection weights = Select(moment_, [&](const LabelledBlock& block) {
    return block.parameter() && std::ranges::binary_search(largest.blocks, &block);
  });
  if (weights.blocks.empty()) return;
  largest.site = weights.site;
  Add({Cause::kIdleModel, largest, {}, HolderOf(weights)}, has_run ? kSetting : kTradeOff);
}

// A model whose gradients no update uses, as a teacher or a perceptual loss that was not frozen. It has no optimizer
// state while another model has, and its gradients have outlived an update.
void OomCauses::AddUntrainedModel() {
  std::set<LayerId> trained;
  for (const LabelledBlock& block : moment_.snapshot.blocks) {
    if (moment_.Is(block, Category::kOptimizer)) trained.insert(ModelOf(block.description.layer));
  }
  if (trained.empty() || trained.contains(0)) return;
  Selection unused = Select(moment_, [&](const LabelledBlock& block) {
    const LayerId model = ModelOf(block.description.layer);
    return moment_.Is(block, Category::kGradients) && model != 0 && !trained.contains(model) &&
           block.youngest < std::min(failure_.before.update.time, step_start_.time);
  });
  if (unused.blocks.empty()) return;
  const LayerId model = ModelOf(unused.largest->description.layer);
  const Selection weights = Select(moment_, [&](const LabelledBlock& block) {
    return block.parameter() && ModelOf(block.description.layer) == model;
  });
  if (weights.blocks.empty()) return;
  unused.site = weights.site;
  Add({Cause::kUntrainedModel, unused, {}, HolderOf(weights)}, kWaste);
}

// Without a graph, a layer's result goes once the next has used it. These are alive from many layers at once.
void OomCauses::AddLayerOutputs() {
  constexpr std::size_t kLeastLayers = 4;
  const auto may_be_output = [&](const LabelledBlock& block) {
    return !block.saved() && !IsModelState(block) && block.description.layer != 0 &&
           block.description.use == format::Use::kUnknown && block.born.time >= step_start_.time &&
           facts_.RoleOf(block.context).zone == Zone::kModule && !facts_.state.context(block.context).grad_enabled();
  };
  const auto maker = [&](const LabelledBlock& block) { return std::pair(LineOf(block), block.description.op); };
  std::map<std::pair<std::string, std::uint16_t>, std::set<LayerId>> layers;
  for (const LabelledBlock* block : Select(moment_, may_be_output).blocks)
    layers[maker(*block)].insert(block->description.layer);
  const Selection outputs = Select(moment_, [&](const LabelledBlock& block) {
    return may_be_output(block) && layers[maker(block)].size() >= kLeastLayers;
  });
  // With a backward pass to come, they are what checkpointing keeps.
  const bool has_graph = std::ranges::any_of(outputs.blocks, [&](const LabelledBlock* block) {
    return RunsIn(block->context, definitions_, "/torch/utils/checkpoint.py");
  });
  if (outputs.blocks.empty() || has_graph) return;
  Add({Cause::kLayerOutputs, outputs, {}, HolderOf(outputs)}, kMistake)->copies =
      std::ssize(layers[maker(*outputs.largest)]);
}

// Data that was put on the card before the work began, and of which a step takes only some rows.
void OomCauses::AddDataOnCard() {
  const std::vector<std::int64_t> wanted = SizesOf(failure_.tensor);
  if (!oom_.cuda || wanted.empty()) return;
  const Nanos work_began = step_start_.time != 0 ? facts_.loops.front().times.start() : failure_.before.call.time;
  const Selection data = Select(moment_, [&](const LabelledBlock& block) {
    const std::vector<std::int64_t> sizes = SizesOf(block.description);
    const bool is_data = block.description.use == format::Use::kData || moment_.Is(block, Category::kInputs);
    if (!is_data || IsModelState(block) || sizes.empty() || block.youngest >= work_began) return false;
    // A batch that is used whole has the request's first dimension, or a factor of it.
    return sizes.front() > 0 && wanted.front() % sizes.front() != 0 && !weight_shapes_.contains(sizes);
  });
  if (4 * data.bytes >= oom_.live_bytes + oom_.requested_bytes)
    Add({Cause::kDataOnCard, data, {}, HolderOf(data)}, kSetting);
}

std::map<ContextId, std::vector<const LabelledBlock*>> OomCauses::BlocksByContext() const {
  std::map<ContextId, std::vector<const LabelledBlock*>> by_context;
  for (const LabelledBlock& block : moment_.snapshot.blocks) by_context[block.context].push_back(&block);
  for (auto& [context, blocks] : by_context)
    std::ranges::stable_sort(blocks, {}, [](const LabelledBlock* block) { return block->born.time; });
  return by_context;
}

}  // namespace memtrace
