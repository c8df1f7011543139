// What the code of a stack is doing, told from its files, functions and source lines.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "reporting/replay/definitions.h"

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

// What the innermost source line says of the tensors that it makes.
enum class Hint : std::uint8_t {
  kNone,
  kData,   // randn, tensor, stack, .to(device)
  kBlank,  // zeros, empty: an input only if the graph takes it
  kState,  // an optimizer's state
};

enum class Phase : std::uint8_t { kUnknown, kInput, kForward, kBackward, kOptimizer };
inline constexpr std::size_t kPhaseCount = 5;

// Empty for kUnknown.
std::string_view PhaseName(Phase phase);

struct Role {
  Zone zone = Zone::kPlain;
  Hint hint = Hint::kNone;
  Phase phase = Phase::kUnknown;
  bool in_backward = false;  // inside a node of the autograd engine
  StackId stack = 0;         // the Python stack, or the native one in a program without Python
};

// Caches its answers, and follows `definitions` as they grow.
class CodeRoles {
 public:
  CodeRoles(const Definitions& definitions, bool python) : definitions_(definitions), python_(python) {}

  Role Of(ContextId context) {
    if (context >= roles_.size()) [[unlikely]] {
      CatchUp();
    }
    return roles_[context];
  }
  Zone ZoneOf(StackId stack) {
    if (stack >= zones_.size()) CatchUp();
    return zones_[stack];
  }

 private:
  void CatchUp();
  [[nodiscard]] Role Judge(const Context& context) const;

  const Definitions& definitions_;
  bool python_;
  std::vector<Zone> frame_zones_;
  std::vector<Zone> zones_;  // by StackId
  std::vector<Role> roles_;  // by ContextId
};

}  // namespace memtrace
