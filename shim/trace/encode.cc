#include "shim/trace/encode.h"

#include <algorithm>
#include <array>

#include "shim/base/text.h"

namespace memtrace::shim {

// NOLINTNEXTLINE(misc-no-recursion): at most twice
char* EncodeLarge(char* out, std::uint64_t value) {
  out = EncodeUnsigned(out, value / 100'000'000);
  StoreWord(out, SpreadDigits(value % 100'000'000) | 0x3030303030303030);
  return out + 8;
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
      append({text.data(), length});
    }
    text.remove_prefix(step);
  }
  return out + 1;
}

}  // namespace memtrace::shim
