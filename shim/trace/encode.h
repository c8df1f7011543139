// JSON numbers and strings, written straight into a trace file's mapping.
//
// The process can be killed between any two instructions. So each function writes from left to right, and may leave
// only spaces after what it wrote: up to kEncodeSlack of them.
#pragma once

#include <atomic>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "format/description.h"

namespace memtrace::shim {

inline constexpr std::size_t kEncodeSlack = 8;
inline constexpr std::size_t kLongestString = 4096;  // bytes; the rest is dropped

inline constexpr std::uint64_t kEightSpaces = 0x2020202020202020;

inline void StoreWord(char* out, std::uint64_t word) {
  std::memcpy(out, &word, sizeof word);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

// Out of line on purpose: an operator runs between any two events and evicts the shim's code, so less code is faster.
char* EncodeUnsigned(char* out, std::uint64_t value);

template <std::integral Integer>
char* Encode(char* out, Integer value) {
  if constexpr (std::is_signed_v<Integer>) {
    if (value < 0) {
      *out = '-';
      return EncodeUnsigned(out + 1, 0 - static_cast<std::uint64_t>(value));
    }
  }
  return EncodeUnsigned(out, static_cast<std::uint64_t>(value));
}

template <typename Enum>
requires std::is_enum_v<Enum>
char* Encode(char* out, Enum value) { return EncodeUnsigned(out, static_cast<std::uint64_t>(value)); }

// A number that is changed in place takes this many characters, with spaces in front.
inline constexpr std::size_t kCounterWidth = 16;
// Replaces such a number in a single instruction.
void StoreCounter(char* out, std::uint64_t value);

// The string is closed at every instant. A byte that is not valid UTF-8 becomes the four characters \xNN.
char* Encode(char* out, std::string_view text);

// A field that is known to be 0.
struct Zero {};
inline char* Encode(char* out, Zero /*zero*/) {
  *out = '0';
  return out + 1;
}
constexpr std::size_t MostEncodedBytes(Zero /*zero*/) { return 1; }

// Several numbers, with commas between them.
char* Encode(char* out, const format::Description& description);

constexpr std::size_t MostEncodedBytes(const format::Description& /*description*/) { return 96; }

template <typename Number>
requires std::is_scalar_v<Number>
constexpr std::size_t MostEncodedBytes(Number /*value*/) { return 20; }

constexpr std::size_t MostEncodedBytes(std::string_view text) {
  return 2 + (6 * (text.size() < kLongestString ? text.size() : kLongestString));
}

}  // namespace memtrace::shim
