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

namespace memtrace::shim {

inline constexpr std::size_t kEncodeSlack = 8;
inline constexpr std::size_t kLongestString = 4096;  // bytes; the rest is dropped

inline constexpr std::uint64_t kEightSpaces = 0x2020202020202020;

inline void StoreWord(char* out, std::uint64_t word) {
  std::memcpy(out, &word, sizeof word);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

// The eight decimal digits of a value below 10^8, one per byte, the most significant first.
constexpr std::uint64_t SpreadDigits(std::uint64_t value) {
  const std::uint64_t fours = (value / 10'000) | ((value % 10'000) << 32);
  const std::uint64_t upper_twos = ((fours * 10'486) >> 20) & 0x0000007f0000007f;
  const std::uint64_t twos = upper_twos | ((fours - (upper_twos * 100)) << 16);
  const std::uint64_t tens = ((twos * 103) >> 10) & 0x000f000f000f000f;
  return tens | ((twos - (tens * 10)) << 8);
}

char* EncodeLarge(char* out, std::uint64_t value);

// Has no branch on the number of digits, which the processor could not predict.
inline char* EncodeUnsigned(char* out, std::uint64_t value) {
  if (value >= 100'000'000) [[unlikely]] {
    return EncodeLarge(out, value);
  }
  const std::uint64_t digits = SpreadDigits(value);
  const int unused_bits = std::countr_zero(digits | (std::uint64_t{1} << 56)) & 56;
  StoreWord(out, ((digits | 0x1010101010101010) >> unused_bits) | kEightSpaces);
  return out + 8 - (unused_bits / 8);
}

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

// The string is closed at every instant. A byte that is not valid UTF-8 becomes the four characters \xNN.
char* Encode(char* out, std::string_view text);

template <typename Number>
requires std::is_scalar_v<Number>
constexpr std::size_t MostEncodedBytes(Number /*value*/) { return 20; }

constexpr std::size_t MostEncodedBytes(std::string_view text) {
  return 2 + (6 * (text.size() < kLongestString ? text.size() : kLongestString));
}

}  // namespace memtrace::shim
