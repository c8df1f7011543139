// Asks for a look at Python's objects. A hook cannot take one itself, because it does not hold the GIL. The look runs
// at the next safe point (shim/objects/safe_point.h), which is usually the end of the operator that is running.
#pragma once

#include <atomic>
#include <cstdint>

#include "format/looks.h"
#include "shim/base/symbols.h"

namespace memtrace::shim {

// All that are wanted at a safe point are served there.
using Look = format::LookReason;

MEMTRACE_SHARED std::atomic<std::uint32_t> wanted_looks;

// Safe on any thread and under any lock, memtrace's own included.
inline void AskForLook(Look look) {
  wanted_looks.fetch_or(static_cast<std::uint32_t>(look), std::memory_order_relaxed);
}

inline bool IsLookWanted() { return wanted_looks.load(std::memory_order_relaxed) != 0; }

}  // namespace memtrace::shim
