// Hashing. A digest stands in for a whole stack or text as the key of a table.
#pragma once

#include <cstdint>
#include <string_view>

namespace memtrace::shim {

// The two halves of a 128-bit product, folded. In assembly, since GCC passes an __int128 through memory in a loop.
inline std::uint64_t Mix(std::uint64_t value) {
  std::uint64_t upper = 0;
  asm("mulq %2" : "+a"(value), "=d"(upper) : "r"(0x9e3779b97f4a7c15U) : "cc");
  return value ^ upper;
}

// A 128-bit summary of a sequence of words, from two unrelated hash functions. It stands for the sequence as a key.
struct Digest {
  Digest& Add(std::uint64_t word) {
    low = Mix(low ^ word);
    high = (high * 0xd6e8feb86659fd93U) + word;
    return *this;
  }

  Digest& Add(std::string_view text) {
    for (const char c : text) Add(static_cast<unsigned char>(c));
    return Add(~std::uint64_t{text.size()});
  }

  constexpr bool operator==(const Digest&) const = default;

  std::uint64_t low = 0x243f6a8885a308d3U;
  std::uint64_t high = 0x13198a2e03707344U;
};

}  // namespace memtrace::shim
