// C++ stacks. libunwind finds the way from a frame to its caller; that step is then remembered by return address, so
// that a stack of known frames costs a few loads each and no call into the loader.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "shim/base/digest.h"
#include "shim/base/flat_map.h"
#include "shim/base/pages.h"
#include "shim/base/symbols.h"

namespace memtrace::shim {

// Two addresses farther apart than this are on different stacks.
inline constexpr std::uintptr_t kLargestStack = 64 << 20;

struct Registers {
  std::uintptr_t ip;
  std::uintptr_t sp;
  std::uintptr_t bp;
};

// The registers of the function that called this one. Asking for the frame's address makes it keep a frame pointer.
[[gnu::always_inline]] inline Registers CallerRegisters() {
  const auto* frame = static_cast<const std::uintptr_t*>(__builtin_frame_address(0));
  return {.ip = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)),
          .sp = reinterpret_cast<std::uintptr_t>(frame + 2),
          .bp = frame[0]};
}

// How to reach the caller's frame from a return address.
struct UnwindStep {
  enum class Way : std::uint8_t { kUnknown, kFromSp, kFromBp, kRealigned, kLast };
  Way way;
  std::uint16_t saved_bp;  // how far below the caller's stack pointer its rbp lies; 0 if rbp is unchanged
  std::uint32_t size;      // the caller's stack pointer, less ours or less rbp; if realigned, how far below rbp it lies
};

// Return addresses, innermost first. Of a deeper stack, the inner part.
struct NativeStack {  // NOLINT(cppcoreguidelines-pro-type-member-init): filled up to `depth`
  static constexpr std::size_t kCapacity = 256;

  std::span<const std::uintptr_t> addresses() const { return {all_addresses.data(), depth}; }

  std::size_t depth = 0;
  Digest digest;  // of the addresses; computed during the walk, while that waits for memory
  std::array<std::uintptr_t, kCapacity> all_addresses;
  std::array<UnwindStep, kCapacity> steps;
};

// Loads libunwind, privately: linked in, it would take over C++ exceptions. Call once, holding no lock.
bool LoadUnwinder();

// Unwinds the calling thread with libunwind, which takes the loader's lock: call it holding none, and not in the child
// of a fork that had other threads. Returns the highest stack address that it reached.
std::uintptr_t Unwind(NativeStack& stack);

// Not thread-safe.
class UnwindCache {
 public:
  void Learn(const NativeStack& stack);

  // Walks the stack from `from`, reading nothing at or above `top`. False if it meets a step that it does not know.
  bool Walk(Registers from, std::uintptr_t top, NativeStack& stack);

  // The same, but lists where each return address lies, and stops before the first one inside `last`.
  bool ListSlots(Registers from, std::uintptr_t top, const Definition& last, PageVector<const std::uintptr_t*>& slots);

 private:
  struct Site {
    std::uintptr_t address;
    UnwindStep step;
    // Where the latest walk went from here. Trying it first lets the processor run ahead of the stack's loads.
    std::uint32_t caller;
  };

  PageVector<Site> sites_;
  FlatMap<std::uint64_t, std::uint32_t> indices_;  // into `sites_`, by address
};

}  // namespace memtrace::shim
