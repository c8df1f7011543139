// What the code of a stack is doing, told from the functions of PyTorch's that it passes through.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "reporting/model/steps.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

enum class Zone : std::uint8_t {
  kPlain,
  kModule,        // a module's forward
  kBackwardCall,  // backward() or autograd.grad()
  kOptimizer,
  kManualUpdate,  // plain code that works on `.grad`
  kClipping,      // gradient clipping and loss scaling
  kLoader,        // a DataLoader, with its dataset and transforms
  kBuild,         // making or moving a model
  kLoad,          // reading a checkpoint
  kBuckets,       // DDP's copies of the gradients
};

// What a block's origin says of its purpose.
enum class Hint : std::uint8_t {
  kNone,
  kData,   // random, made from Python's data, or copied to a card
  kBlank,  // zeros, empty: an input only if the graph takes it
  kState,  // an optimizer's state
};

struct Role {
  Zone zone = Zone::kPlain;
  Hint hint = Hint::kNone;
  Phase phase = Phase::kUnknown;
  bool in_backward = false;  // inside a node of the autograd engine
  bool in_function = false;  // inside the forward of an autograd.Function, where gradients are always off
  StackId stack = 0;         // the Python stack, or the native one in a program without Python
};

// Caches its answers, and follows the definitions as they grow.
class CodeRoles {
 public:
  explicit CodeRoles(const ProcessState& state) : definitions_(state.definitions), info_(state.info) {}

  Role Of(ContextId context) {
    if (context >= roles_.size()) [[unlikely]] {
      CatchUp();
    }
    return roles_[context];
  }
  // Also goes by the block's operator and use.
  Hint HintOf(const Role& role, const format::Description& description) {
    if (role.hint != Hint::kNone || role.zone != Zone::kPlain) return role.hint;
    if (description.use == format::Use::kData || description.use == format::Use::kLeaf) return Hint::kData;
    if (description.op >= operators_.size()) [[unlikely]] {
      CatchUp();
    }
    const Source source = operators_[description.op];
    if (description.use == format::Use::kConstant && source != Source::kComputed) return Hint::kData;
    return source == Source::kRandom ? Hint::kData : (source == Source::kBlank ? Hint::kBlank : Hint::kNone);
  }
  Zone ZoneOf(StackId stack) {
    if (stack >= places_.size()) CatchUp();
    return places_[stack].zone;
  }

 private:
  // Where an operator's values come from.
  enum class Source : std::uint8_t { kComputed, kRandom, kBlank, kMoved };
  // How far an optimizer's call has got.
  enum class Step : std::uint8_t {
    kOutside,
    kEntering,     // in the wrappers around its `step`
    kInTorchs,     // in a `step` of PyTorch's own
    kInCustom,     // in the very frame of another `step`
    kBelowCustom,  // in what that calls: a helper of its own, or the closure
  };
  struct Place {
    Zone zone = Zone::kPlain;
    Step step = Step::kOutside;
    bool in_function = false;
  };

  static Source SourceOf(std::string_view op);
  void CatchUp();
  [[nodiscard]] Place Enter(Place outer, FrameId id) const;
  [[nodiscard]] Role Judge(const Context& context) const;

  const Definitions& definitions_;
  const ProcessInfo& info_;
  std::vector<Zone> frame_zones_;
  std::vector<Place> places_;  // by StackId
  std::vector<Source> operators_;
  std::vector<Role> roles_;  // by ContextId
};

}  // namespace memtrace
