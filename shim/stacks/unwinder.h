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

// Calls `visit(address, value)` for each word of the stack that the walk from `from` depended on, in the order in which
// it needed them. `stack` is that walk's result, and must still be there. Returns whether it also depended on
// `from.bp`.
template <typename Visit>
[[gnu::no_sanitize("address", "thread")]] bool ForEachWordRead(Registers from, const NativeStack& stack, Visit visit) {
  const auto read = [&visit](std::uintptr_t address) __attribute__((no_sanitize("address", "thread"))) {
    const std::uintptr_t value = *reinterpret_cast<const std::uintptr_t*>(address);
    visit(address, value);
    return value;
  };
  bool uses_bp = false;
  std::uintptr_t saved_bp = 0;  // where the present frame's rbp lies, or 0 while it is `from.bp`
  for (std::size_t i = 0; i + 1 < stack.depth; ++i) {
    const UnwindStep step = stack.steps[i];
    if (step.way == UnwindStep::Way::kFromSp) {
      from.sp += step.size;
    } else {
      uses_bp = uses_bp || saved_bp == 0;
      const std::uintptr_t bp = saved_bp != 0 ? read(saved_bp) : from.bp;
      from.sp = step.way == UnwindStep::Way::kFromBp ? bp + step.size : read(bp - step.size);
      if (step.way == UnwindStep::Way::kRealigned) read((saved_bp = bp) + 8);
    }
    if (step.saved_bp != 0) saved_bp = from.sp - step.saved_bp;
    read(from.sp - 8);
  }
  return uses_bp;
}

// Not thread-safe.
class UnwindCache {
 public:
  void Learn(const NativeStack& stack);

  // Walks the stack from `from`, reading nothing at or above `top`. False if it meets a step that it does not know.
  bool Walk(Registers from, std::uintptr_t top, NativeStack& stack);

  // The same, but lists where each return address lies, as far as it gets and up to `most` of them.
  bool ListSlots(Registers from, std::uintptr_t top, std::size_t most, PageVector<const std::uintptr_t*>& slots);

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
