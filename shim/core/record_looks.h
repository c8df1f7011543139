// Asks for a look at Python's objects. A hook cannot take one itself, because it does not hold the GIL. The look runs
// at the next safe point (shim/objects/safe_point.h), which is usually the end of the operator that is running.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/base/symbols.h"

namespace memtrace::shim {

// Why a look is wanted. Each is one bit, and all that are wanted at a safe point are served there.
enum class Look : std::uint32_t {
  kSetUp = 1,     // wanted from the start, until the first tensor has shown its layout
  kLayers = 2,    // to name the modules
  kGrowth = 4,    // what some line allocates keeps piling up
  kBackward = 8,  // a backward call is about to begin
  kOom = 16,      // an allocation has failed
  kRequest = 32,  // someone has asked who holds the tensors
  kExit = 64,     // the program has ended, and the interpreter is still whole
};

MEMTRACE_SHARED std::atomic<std::uint32_t> wanted_looks;

// Safe on any thread and under any lock, memtrace's own included.
inline void AskForLook(Look look) {
  wanted_looks.fetch_or(static_cast<std::uint32_t>(look), std::memory_order_relaxed);
}

inline bool IsLookWanted() { return wanted_looks.load(std::memory_order_relaxed) != 0; }

}  // namespace memtrace::shim
