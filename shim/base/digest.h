#pragma once

#include <cstdint>
#include <string_view>

namespace memtrace::shim {

constexpr std::uint64_t Mix(std::uint64_t value) {
  __extension__ using Wide = unsigned __int128;
  const Wide product = Wide{value} * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

// A 128-bit summary of a sequence of words, from two unrelated hash functions. It stands for the sequence as a key.
struct Digest {
  constexpr Digest& Add(std::uint64_t word) {
    low = Mix(low ^ word);
    high = (high * 0xd6e8feb86659fd93U) + word;
    return *this;
  }

  constexpr Digest& Add(std::string_view text) {
    for (const char c : text) Add(static_cast<unsigned char>(c));
    return Add(~std::uint64_t{text.size()});
  }

  constexpr bool operator==(const Digest&) const = default;

  std::uint64_t low = 0x243f6a8885a308d3U;
  std::uint64_t high = 0x13198a2e03707344U;
};

}  // namespace memtrace::shim
