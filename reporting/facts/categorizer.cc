#include "reporting/facts/categorizer.h"

#include <algorithm>
#include <cstddef>

namespace memtrace {

inline Category Categorizer::CategoryOf(Label label) {
  switch (label) {
    case Label::kParameter:
      return Category::kParameters;
    case Label::kGradient:
      return Category::kGradients;
    case Label::kOptimizerState:
      return Category::kOptimizer;
    case Label::kActivation:
    case Label::kMadeInModule:
      return Category::kActivations;
    case Label::kInput:
      return Category::kInputs;
    case Label::kTemporary:
    case Label::kWeightCast:
    case Label::kMadeInBackward:
    case Label::kMadeInOptimizer:
      return Category::kTemporaries;
    default:
      return Category::kOther;
  }
}

Category Categorizer::CategoryOf(const Block& block, Label label) const {
  // A backward call that never ended, as at an OOM, leaves only the size to go by.
  if (label == Label::kMadeInBackward && IsParameterSize(block.size / std::max<std::int64_t>(block.count, 1))) {
    return Category::kGradients;
  }
  return CategoryOf(label);
}

Category Categorizer::CategoryOf(const OomEvent& oom) const {
  const Block block{.size = oom.requested, .context = oom.context, .description = oom.tensor};
  const Role role = roles_.Of(oom.context);
  const Label label = FirstLabel(block, role);
  if (label == Label::kScratch) return Category::kTemporaries;
  return CategoryOf(block, label);
}

std::int64_t Categorizer::ParametersOfSize(std::int64_t size) const {
  const auto census = parameter_sizes_.find(size);
  return census == parameter_sizes_.end() ? 0 : census->second.most;
}

void Categorizer::CountParameters(std::int64_t size, std::int64_t count) {
  Census& census = parameter_sizes_[size];
  census.live += count;
  census.most = std::max(census.most, census.live);
}

Categorizer::Label Categorizer::FirstLabel(const Block& block, const Role& role) const {
  if (block.parameter()) return Label::kParameter;
  switch (block.description.use) {
    case format::Use::kScratch:
      return Label::kScratch;
    case format::Use::kWeightCast:
      return Label::kWeightCast;
    case format::Use::kBuffer:
      return Label::kOther;
    case format::Use::kOptimizerState:
      return Label::kOptimizerState;
    default:
      break;
  }
  if (role.zone == Zone::kOptimizer)
    return role.hint == Hint::kState ? Label::kOptimizerState : Label::kMadeInOptimizer;
  if (role.in_backward) return Label::kMadeInBackward;
  if (block.kind == format::Kind::kSharedReceived) return Label::kInput;
  switch (role.zone) {
    case Zone::kModule:
      return Label::kMadeInModule;
    case Zone::kManualUpdate:
      return Label::kMadeInOptimizer;
    case Zone::kBackwardCall:
      // The engine ends with callbacks, in which FSDP reduces the outermost module's gradients.
      return state_.backward_depth > 0 ? Label::kMadeInBackward : Label::kTemporary;
    case Zone::kClipping:
      return Label::kTemporary;
    case Zone::kLoader:
      return Label::kInput;
    case Zone::kLoad:
      return Label::kLoaded;
    case Zone::kBuckets:
      return Label::kGradient;
    case Zone::kBuild:
      return Label::kOther;
    default: {
      const Hint hint = roles_.HintOf(role, block.description);
      if (hint == Hint::kData) return Label::kInput;
      return hint == Hint::kBlank ? Label::kMadeBlank : Label::kMadeInPlainCode;
    }
  }
}

inline bool Categorizer::Accumulates(const Block& block, StackId stack) {
  // Batches of random lengths seldom grow this often in a row.
  constexpr int kReplacements = 4;
  Largest& largest = largest_[stack];
  const bool alive = largest.tick >= 0 && state_.block(largest.index).count != 0 &&
                     state_.block(largest.index).born.tick == largest.tick;
  if (alive && block.size <= state_.block(largest.index).size) return false;
  largest = {block.index, block.born.tick, alive ? std::min(largest.replacements + 1, kReplacements) : 0};
  return largest.replacements == kReplacements;
}

inline void Categorizer::Count(const Block& block, std::int64_t bytes) {
  Device& device = devices_[block.device + 1];
  const auto category = static_cast<std::size_t>(CategoryOf(LabelOf(block)));
  device.live[category] += bytes;
  device.highs.by_category[category] = std::max(device.highs.by_category[category], device.live[category]);
  if (LabelOf(block) == Label::kLoaded) device.loaded += bytes;
}

inline void Categorizer::Admit(const Block& block, Label label) {
  labels_[block.index] = label;
  Count(block, block.size);
  if (label != Label::kMadeInBackward && label != Label::kMadeInOptimizer) return;
  if (label == Label::kMadeInOptimizer) optimizer_thread_ = state_.thread;
  Waiting& waiting = label == Label::kMadeInBackward ? gradients_ : optimizer_state_;
  if (std::uint8_t& listed = waiting.listed[block.index]; listed == 0) {
    listed = 1;
    waiting.indexes.push_back(block.index);
  }
}

void Categorizer::Relabel(const Block& block, Label label) {
  timeline_.Move(block, CategoryOf(LabelOf(block)), CategoryOf(label));
  Count(block, -block.size);
  Admit(block, label);
}

void Categorizer::Promote(Waiting& waiting, Label from, Label to) {
  for (const std::uint32_t index : waiting.indexes) {
    waiting.listed[index] = 0;
    const Block& block = state_.block(index);
    if (block.count != 0 && block.is_tensor() && LabelOf(block) == from) Relabel(block, to);
  }
  waiting.indexes.clear();
}

void Categorizer::EndOptimizerStep() { Promote(optimizer_state_, Label::kMadeInOptimizer, Label::kOptimizerState); }

void Categorizer::Sample() {
  timeline_.Begin(state_.now);
  for (const int device : state_.Devices()) timeline_.Set(device, devices_[device + 1].live);
}

void Categorizer::OnRepeats(const Repeats& repeats) {
  for (const Repeats::Leak& leak : repeats.leaks) {
    const Block& group = state_.block(leak.group_index);
    if (group.parameter()) CountParameters(group.size / group.count, group.count);
    if (group.is_tensor()) Admit(group, LabelOf(state_.block(leak.index)));
  }
  Sample();
}

void Categorizer::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks || preamble.after_repeats) return;
  labels_.Clear();
  largest_.Clear();
  gradients_ = {};
  optimizer_state_ = {};
  for (Device& device : devices_) device = {.highs = device.highs};
  for (auto& [size, census] : parameter_sizes_) census.live = 0;
  state_.ForEachLive([&](const Block& block) {
    if (block.parameter()) CountParameters(block.size / block.count, block.count);
  });
  state_.ForEachLive([&](const Block& block) {
    if (!block.is_tensor()) return;
    Label label = FirstLabel(block, roles_.Of(block.context));
    if (label == Label::kMadeInBackward && !block.saved() &&
        (block.grouped || IsParameterSize(block.size / block.count))) {
      label = Label::kGradient;
    }
    Admit(block, label);
    if (block.saved()) OnSaved(block);
  });
  Sample();
}

void Categorizer::OnAlloc(const Block& block) {
  if (!block.is_tensor()) return;
  const Role role = roles_.Of(block.context);
  if (!optimizer_state_.indexes.empty() && role.phase != Phase::kOptimizer && state_.thread == optimizer_thread_) {
    EndOptimizerStep();
  }
  if (role.stack != stack_) {
    stack_ = role.stack;
    stack_since_ = block.born.tick;
    if (role.zone == Zone::kPlain) {
      LatestTicks& ticks = plain_allocations_[role.stack];
      ticks = {.last = block.born.tick, .before_last = ticks.last};
    } else if (model_since_ == 0 && role.phase >= Phase::kForward) {
      model_since_ = block.born.tick;
    }
  }
  const Label label = FirstLabel(block, role);
  const bool plain = label == Label::kMadeInPlainCode || label == Label::kMadeBlank;
  Admit(block, plain && Accumulates(block, role.stack) ? Label::kAccumulated : label);

  Device& device = devices_[block.device + 1];
  const std::int64_t live = state_.level(block.device, format::Gauge::kTensors).live;
  std::int64_t& high = device.highs.by_phase[static_cast<std::size_t>(role.phase)];
  high = std::max(high, live);
  device.highs.without_loaded = std::max(device.highs.without_loaded, live - device.loaded);
  if (timeline_.Due(state_.now)) Sample();
}

// Of plain code: what a line drops at once, or a loop by its next turn.
bool Categorizer::WasShortLived(const Block& block) {
  constexpr std::int64_t kAtOnce = 32;  // events
  if (block.born.tick >= stack_since_) return state_.now.tick - block.born.tick <= kAtOnce;
  const LatestTicks ticks = plain_allocations_.Get(roles_.Of(block.context).stack);
  // On its first turn a loop looks like set-up, but set-up comes before the model runs.
  const std::int64_t since = ticks.before_last != 0 ? ticks.before_last : model_since_;
  return since != 0 && block.born.tick >= since;
}

void Categorizer::OnFree(const Block& block) {
  label_of_freed_ = LabelOf(block);
  if (!block.is_tensor()) return;
  Count(block, -block.size);
  bool temporary = false;
  switch (LabelOf(block)) {
    case Label::kMadeInBackward:
    case Label::kMadeInOptimizer:
    case Label::kScratch:
      temporary = true;
      break;
    case Label::kMadeInModule:
      temporary = block.born.tick >= stack_since_;
      break;
    case Label::kMadeInPlainCode:
    case Label::kMadeBlank:
      temporary = WasShortLived(block);
      break;
    case Label::kParameter:
      CountParameters(block.size / std::max<std::int64_t>(block.count, 1), -block.count);
      break;
    default:
      break;
  }
  if (temporary && !state_.shutting_down) {
    timeline_.Move(block, CategoryOf(LabelOf(block)), Category::kTemporaries);
    label_of_freed_ = Label::kTemporary;
  }
  if (state_.block(block.index).count == 0) labels_[block.index] = Label::kOther;
  if (timeline_.Due(state_.now)) Sample();
}

void Categorizer::OnSaved(const Block& block) {
  if (!block.is_tensor()) return;
  switch (LabelOf(block)) {
    case Label::kMadeBlank:
      return Relabel(block, Label::kInput);
    case Label::kMadeInModule:
    case Label::kMadeInPlainCode:
    case Label::kAccumulated:
    case Label::kMadeInBackward:
      return Relabel(block, Label::kActivation);
    default:
      return;
  }
}

void Categorizer::OnParameter(const Block& block, std::int64_t /*offset*/, std::int64_t size) {
  CountParameters(size, 1);
  if (block.is_tensor()) Relabel(block, Label::kParameter);
}

void Categorizer::OnDescribed(const Block& block, std::int64_t /*offset*/, const format::Description& description) {
  if (!block.is_tensor()) return;
  const Label label = LabelOf(block);
  const bool in_plain_code =
      label == Label::kMadeInPlainCode || label == Label::kMadeBlank || label == Label::kAccumulated;
  const bool claimed = description.use == format::Use::kBuffer || description.use == format::Use::kOptimizerState;
  const Label first = FirstLabel(block, roles_.Of(block.context));
  if (first != label && (claimed || label == Label::kScratch || (in_plain_code && first == Label::kInput)))
    Relabel(block, first);
}

void Categorizer::OnBackwardBegin(ContextId /*context*/) {
  if (state_.thread == optimizer_thread_) EndOptimizerStep();
}

void Categorizer::OnBackwardEnd() {
  if (state_.backward_depth == 0) Promote(gradients_, Label::kMadeInBackward, Label::kGradient);
}

void Categorizer::OnShutdown() { EndOptimizerStep(); }

}  // namespace memtrace
