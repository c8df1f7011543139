#include "reporting/facts/code_roles.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>

namespace memtrace {
namespace {

bool Has(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, text) != names.end();
}

// The zone that a frame opens, or kPlain if it opens none.
Zone ZoneOpenedBy(const Frame& frame, std::string_view file) {
  const std::string_view function = frame.function;
  if (Has(file, {"/torch/utils/data/", "/torchdata/"})) return Zone::kLoader;
  if (Has(file, {"/torch/optim/swa_utils.py"})) return Zone::kPlain;
  if (Has(file, {"/torch/optim/", "/torch/distributed/optim/"})) return Zone::kOptimizer;
  if (function == "step" && Has(frame.class_name, {"Optim", "Adam", "SGD"})) return Zone::kOptimizer;
  if (Has(file, {"/torch/nn/utils/clip_grad.py", "/amp/grad_scaler.py"})) return Zone::kClipping;
  if (file.ends_with("/torch/autograd/__init__.py")) return Zone::kBackwardCall;
  if (file.ends_with("/torch/nn/parallel/distributed.py") &&
      (function == "_ddp_init_helper" || Has(frame.source, {"_rebuild_buckets"}))) {
    return Zone::kBuckets;
  }
  if (Has(file, {"/torch/serialization.py", "/safetensors/"}) && Has(function, {"load"})) return Zone::kLoad;
  if (Has(file, {"/torch/nn/modules/"})) {
    if (IsOneOf(function, {"_wrapped_call_impl", "_call_impl"})) return Zone::kModule;
    if (IsOneOf(function, {"__init__", "_apply", "apply", "load_state_dict"})) return Zone::kBuild;
  }
  if (function == "from_pretrained") return Zone::kBuild;
  return function == "forward" ? Zone::kModule : Zone::kPlain;
}

Zone Nest(Zone outer, Zone opened) {
  // Transforms are modules, and datasets call torch.load.
  if (opened == Zone::kPlain || outer == Zone::kLoader) return outer;
  // A model that builds or loads a part of itself while it runs is still in forward.
  const bool sets_up = opened == Zone::kBuild || opened == Zone::kLoad;
  if (sets_up && (outer == Zone::kModule || outer == Zone::kOptimizer || outer == Zone::kLoad)) return outer;
  return opened;
}

Hint HintOf(const Frame& frame, Zone zone) {
  const std::string_view source = frame.source;
  if (zone == Zone::kOptimizer) {
    const bool state = IsOneOf(frame.function, {"_init_group", "__init__"}) || source.starts_with("buf = ") ||
                       (source.starts_with("state[") && Has(source, {"zeros", "full"}));
    return state ? Hint::kState : Hint::kNone;
  }
  if (zone == Zone::kBackwardCall) return Hint::kNone;
  if (Has(source, {"torch.rand", "torch.normal(", "torch.tensor(", "as_tensor(", "from_numpy(", "torch.stack(",
                   "torch.FloatTensor(", "torch.LongTensor(", "pad_sequence(", ".to(", ".cuda(", ".pin_memory("})) {
    return Hint::kData;
  }
  const bool blank = Has(source, {"torch.zeros", "torch.ones", "torch.empty", "torch.full", "torch.arange("});
  return blank ? Hint::kBlank : Hint::kNone;
}

bool WorksOnGradients(std::string_view source) {
  constexpr std::string_view kWord = ".grad";
  for (std::size_t at = source.find(kWord); at != std::string_view::npos; at = source.find(kWord, at + 1)) {
    const char next = at + kWord.size() < source.size() ? source[at + kWord.size()] : ' ';
    if (next != '(' && next != '_' && (next < 'a' || next > 'z')) return true;
  }
  return false;
}

Phase PhaseOf(const Role& role) {
  if (role.zone == Zone::kOptimizer) return Phase::kOptimizer;
  if (role.in_backward) return Phase::kBackward;
  switch (role.zone) {
    case Zone::kModule:
      return Phase::kForward;
    case Zone::kBackwardCall:
      return Phase::kBackward;
    case Zone::kManualUpdate:
    case Zone::kClipping:
      return Phase::kOptimizer;
    case Zone::kLoader:
      return Phase::kInput;
    default:
      return Phase::kUnknown;
  }
}

}  // namespace

void CodeRoles::CatchUp() {
  while (frame_zones_.size() < definitions_.frames.size()) {
    const Frame& frame = definitions_.frames[frame_zones_.size()];
    frame_zones_.push_back(ZoneOpenedBy(frame, definitions_.files[frame.file]));
  }
  if (zones_.empty()) zones_.push_back(Zone::kPlain);
  while (zones_.size() < definitions_.stacks.size()) {
    const StackNode& node = definitions_.stacks[zones_.size()];
    Zone zone = Nest(zones_[node.parent], frame_zones_[node.frame]);
    // An optimizer's closure runs forward and backward.
    if (zone == Zone::kOptimizer && Has(definitions_.frames[node.frame].source, {"closure()"})) zone = Zone::kPlain;
    zones_.push_back(zone);
  }
  while (roles_.size() < definitions_.contexts.size()) roles_.push_back(Judge(definitions_.contexts[roles_.size()]));
}

Role CodeRoles::Judge(const Context& context) const {
  Role role{.in_backward = context.in_backward(), .stack = info_.python.empty() ? context.native : context.stack};
  role.zone = zones_[role.stack];
  const Frame& innermost = definitions_.frames[definitions_.stacks[role.stack].frame];
  if (role.zone == Zone::kPlain && WorksOnGradients(innermost.source)) role.zone = Zone::kManualUpdate;
  role.hint = HintOf(innermost, role.zone);
  role.phase = PhaseOf(role);
  return role;
}

}  // namespace memtrace
