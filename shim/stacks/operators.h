// Tells which ATen operator a thread is inside, from its C++ stack.
//
// Walking that stack for every block would cost too much. So it is walked once for each place that allocates, and three
// of its return addresses are remembered. A later block with the same context and the same depth of stack has the same
// operator if those three are still where they were.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "shim/base/flat_map.h"
#include "shim/base/pages.h"
#include "shim/base/text.h"

namespace memtrace::shim {

// One of the two functions through which an operator is entered.
struct OperatorEntry {
  std::uintptr_t start;
  std::uint32_t size;
  bool redispatch;
  std::string_view identifier;  // its name and its overload's, as in "add_Tensor"
};

// Reads libtorch's symbols, in order of address. It takes the loader's lock: call it holding none.
PageVector<OperatorEntry> ListOperatorEntries();

// Not thread-safe.
class Operators {
 public:
  using Slots = std::span<const std::uintptr_t* const>;

  bool has_entries() const { return has_entries_; }
  void SetEntries(PageVector<OperatorEntry> entries) {
    entries_ = std::move(entries);
    has_entries_ = true;
  }

  // An identifier does not show where the operator's name ends and the overload's begins. PyTorch says so when it first
  // looks the operator up, as in ("aten::add", "Tensor").
  void NoteSchema(std::string_view name, std::string_view overload);

  void Prefetch(std::uint32_t context, std::uintptr_t sp) const { places_.Prefetch(KeyOf(context, sp, 0)); }
  // The operator's id if this place is known. Nothing at or above `top` is read.
  [[gnu::no_sanitize("address", "thread")]] std::optional<std::uint16_t> Recall(std::uint32_t context,
                                                                                std::uintptr_t sp, std::uintptr_t top) {
    for (std::uint64_t attempt = 0; attempt < kMostAtOnePlace; ++attempt) {
      const Place* place = places_.Find(KeyOf(context, sp, attempt));
      if (place == nullptr || sp + (place->words.back() * sizeof sp) >= top) break;
      const auto* stack = reinterpret_cast<const std::uintptr_t*>(sp) - 1;
      const auto differs = [&](std::size_t i) {
        return static_cast<std::uint32_t>(stack[place->words[i]]) ^ place->addresses[i];
      };
      if ((differs(0) | differs(1) | differs(2)) == 0) return place->op;
    }
    return std::nullopt;
  }

  struct Found {
    Text<96> name;         // empty if the thread is in no operator
    std::size_t slot = 0;  // of the return address inside it
  };
  // `slots` are the places of a stack's return addresses, innermost first. The first `below_python` of them lie inside
  // the innermost Python frame.
  Found Find(Slots slots, std::size_t below_python);
  void Remember(std::uint32_t context, std::uintptr_t sp, Slots slots, std::size_t slot, std::uint16_t op);

 private:
  // One line can call a different operator each time, as `function(x)` does.
  static constexpr std::uint64_t kMostAtOnePlace = 16;

  struct Place {
    std::array<std::uint32_t, 3> addresses;  // their lower halves
    std::array<std::uint16_t, 3> words;      // how far up the stack each lies, in order
    std::uint16_t op;
  };

  // Threads' stacks differ by whole pages.
  static std::uint64_t KeyOf(std::uint32_t context, std::uintptr_t sp, std::uint64_t attempt) {
    return std::uint64_t{context} << 32 | attempt << 16 | sp % kPageSize;
  }

  FlatMap<std::uint64_t, Place> places_;
  PageVector<OperatorEntry> entries_;
  bool has_entries_ = false;
  FlatMap<Digest, std::size_t> name_lengths_;  // by identifier
};

}  // namespace memtrace::shim
