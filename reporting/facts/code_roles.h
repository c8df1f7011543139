// What the code of a stack is doing, told from its files, functions and source lines.
#pragma once

#include <cstdint>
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

// What the innermost source line says of the tensors that it makes.
enum class Hint : std::uint8_t {
  kNone,
  kData,   // randn, tensor, stack, .to(device)
  kBlank,  // zeros, empty: an input only if the graph takes it
  kState,  // an optimizer's state
};

struct Role {
  Zone zone = Zone::kPlain;
  Hint hint = Hint::kNone;
  Phase phase = Phase::kUnknown;
  bool in_backward = false;  // inside a node of the autograd engine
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
  Zone ZoneOf(StackId stack) {
    if (stack >= zones_.size()) CatchUp();
    return zones_[stack];
  }

 private:
  void CatchUp();
  [[nodiscard]] Role Judge(const Context& context) const;

  const Definitions& definitions_;
  const ProcessInfo& info_;
  std::vector<Zone> frame_zones_;
  std::vector<Zone> zones_;  // by StackId
  std::vector<Role> roles_;  // by ContextId
};

}  // namespace memtrace
