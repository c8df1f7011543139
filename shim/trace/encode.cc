#include "shim/trace/encode.h"

#include <emmintrin.h>

#include <algorithm>
#include <array>

#include "format/trace_format.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

// The eight decimal digits of a value below 10^8, one per byte, the most significant first.
constexpr std::uint64_t SpreadDigits(std::uint64_t value) {
  const std::uint64_t fours = (value / 10'000) | ((value % 10'000) << 32);
  const std::uint64_t upper_twos = ((fours * 10'486) >> 20) & 0x0000007f0000007f;
  const std::uint64_t twos = upper_twos | ((fours - (upper_twos * 100)) << 16);
  const std::uint64_t tens = ((twos * 103) >> 10) & 0x000f000f000f000f;
  return tens | ((twos - (tens * 10)) << 8);
}

// NOLINTNEXTLINE(misc-no-recursion): at most twice
[[gnu::noinline]] char* EncodeLarge(char* out, std::uint64_t value) {
  out = EncodeUnsigned(out, value / 100'000'000);
  StoreWord(out, SpreadDigits(value % 100'000'000) | 0x3030303030303030);
  return out + 8;
}

// Sizes, layers and operators nearly always have four digits at most, which take half the work.
[[gnu::always_inline]] inline char* EncodeSmall(char* out, std::uint64_t value) {
  if (value >= 10'000) [[unlikely]] {
    return EncodeUnsigned(out, value);
  }
  const std::uint64_t hundreds = (value * 10'486) >> 20;
  const std::uint64_t twos = hundreds | ((value - (hundreds * 100)) << 16);
  const std::uint64_t tens = ((twos * 103) >> 10) & 0x000f000f;
  const std::uint64_t digits = tens | ((twos - (tens * 10)) << 8);
  const int unused_bits = std::countr_zero(digits | (std::uint64_t{1} << 24)) & 24;
  StoreWord(out, ((digits | 0x10101010) >> unused_bits) | kEightSpaces);
  return out + 4 - (unused_bits / 8);
}

}  // namespace

// Has no branch on the number of digits, which the processor could not predict.
// NOLINTNEXTLINE(misc-no-recursion)
[[gnu::hot]] char* EncodeUnsigned(char* out, std::uint64_t value) {
  if (value >= 100'000'000) [[unlikely]] {
    return EncodeLarge(out, value);
  }
  const std::uint64_t digits = SpreadDigits(value);
  const int unused_bits = std::countr_zero(digits | (std::uint64_t{1} << 56)) & 56;
  StoreWord(out, ((digits | 0x1010101010101010) >> unused_bits) | kEightSpaces);
  return out + 8 - (unused_bits / 8);
}

[[gnu::hot]] char* Encode(char* out, const format::Description& description) {
  const auto append = [&out](std::uint64_t number) {
    *out = ',';
    out = EncodeSmall(out + 1, number);
  };
  out = EncodeSmall(out, description.op);
  append(description.layer);
  static_assert(format::kUseCount <= 10);
  const std::uint64_t use = ',' | (('0' + static_cast<std::uint64_t>(description.use)) << 8);
  if (const std::uint64_t dtype = description.shape.dtype(); dtype < 10) {
    StoreWord(out, (kEightSpaces << 32) | use | (',' << 16) | (('0' + dtype) << 24));
    out += 4;
  } else {
    StoreWord(out, (kEightSpaces << 16) | use);
    out += 2;
    append(dtype);
  }
  description.shape.ForEachSize(append);
  return out;
}

[[gnu::hot]] void StoreCounter(char* out, std::uint64_t value) {
  const auto without_zeros_in_front = [](std::uint64_t digits) {
    const int unused_bits = std::countr_zero(digits | (std::uint64_t{1} << 56)) & 56;
    return digits | (std::uint64_t{0x1010101010101010} << unused_bits) | kEightSpaces;
  };
  std::uint64_t first = kEightSpaces;
  std::uint64_t second = 0;
  if (value < 100'000'000) {
    second = without_zeros_in_front(SpreadDigits(value));
  } else {
    value = std::min(value, format::kLargestInteger);
    first = without_zeros_in_front(SpreadDigits(value / 100'000'000));
    second = SpreadDigits(value % 100'000'000) | 0x3030303030303030;
  }
  std::atomic_signal_fence(std::memory_order_seq_cst);
  // NOLINTNEXTLINE(portability-simd-intrinsics): two stores could be parted by a kill
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                   _mm_set_epi64x(static_cast<std::int64_t>(second), static_cast<std::int64_t>(first)));
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

char* Encode(char* out, std::string_view text) {
  const auto append = [&out](std::string_view piece) {
    std::array<char, 8> word{};
    word.fill(' ');
    *std::copy(piece.begin(), piece.end(), word.begin()) = '"';
    StoreWord(out, std::bit_cast<std::uint64_t>(word));
    out += piece.size();
  };
  append("\"");
  for (std::size_t taken = 0; !text.empty();) {
    const auto first = static_cast<unsigned char>(text[0]);
    const std::size_t length = Utf8Length(text);
    const std::size_t step = std::max<std::size_t>(length, 1);
    taken += step;
    if (taken > kLongestString) break;
    if (length == 0) {
      append(Text<8>::Of("\\\\x", Padded{first, 2, 16}).view());
    } else if (first < 0x20) {
      append(Text<8>::Of("\\u", Padded{first, 4, 16}).view());
    } else if (first == '"' || first == '\\') {
      append(first == '"' ? "\\\"" : "\\\\");
    } else {
      append(Head(text, length));
    }
    text.remove_prefix(step);
  }
  return out + 1;
}

}  // namespace memtrace::shim
