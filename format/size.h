// Sizes as people type and read them, spelled alike by the library and the command.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "format/text.h"

namespace memtrace::format {

inline constexpr std::string_view kSizeExamples = "a size such as 2GiB, 2 gb, 1.5G or 1048576";

namespace size_internal {

__extension__ using Wide = unsigned __int128;

// "kB", "MB", ... are powers of 1000. "KiB", "Ki" and a bare "K" are powers of 1024, as in coreutils.
constexpr std::optional<std::uint64_t> UnitBytes(std::string_view unit) {
  std::array<char, 5> lower{};
  if (unit.size() > lower.size()) return std::nullopt;
  for (std::size_t i = 0; i < unit.size(); ++i) lower[i] = Lower(unit[i]);
  unit = std::string_view(lower.data(), unit.size());
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "i" || unit == "ib" || unit == "b")) {
    return std::nullopt;
  }
  std::uint64_t bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= unit == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace size_internal

// Rounds down to a whole byte. Refuses a comma, which may mean decimals or thousands, and 2^53 or more.
constexpr std::optional<std::uint64_t> ParseSize(std::string_view text) {
  using size_internal::Wide;
  text = Strip(text);
  Wide number = 0;
  Wide scale = 1;
  int digits = 0;
  for (bool fraction = false; !text.empty(); text.remove_prefix(1)) {
    if (text.front() == '.' && !fraction) {
      fraction = true;
    } else if (text.front() >= '0' && text.front() <= '9') {
      if (++digits > 20) return std::nullopt;
      number = number * 10 + static_cast<unsigned>(text.front() - '0');
      if (fraction) scale *= 10;
    } else {
      break;
    }
  }
  const std::optional<std::uint64_t> unit = size_internal::UnitBytes(Strip(text));
  if (digits == 0 || !unit || (*unit == 1 && number % scale != 0)) return std::nullopt;
  const Wide bytes = number * *unit / scale;
  if (bytes >= Wide{1} << 53) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

// A size to three significant digits: `digits` with the point `decimals` places from the right.
struct RoundedSize {
  std::uint64_t digits;
  int decimals;
  std::string_view unit;

  constexpr std::uint64_t scale() const { return decimals == 2 ? 100 : decimals == 1 ? 10 : 1; }
};

constexpr RoundedSize RoundSize(std::uint64_t bytes) {
  constexpr std::array<std::string_view, 6> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return {bytes, 0, "B"};
  for (std::size_t unit = 0;; ++unit) {
    const std::size_t shift = 10 * (unit + 1);
    for (RoundedSize size{0, 2, kUnits[unit]}; size.decimals >= 0; --size.decimals) {
      // Ties go to the even digit, as in printf.
      const size_internal::Wide exact = size_internal::Wide{bytes} * size.scale();
      size.digits = static_cast<std::uint64_t>((exact + (1ULL << (shift - 1)) - 1 + ((exact >> shift) & 1)) >> shift);
      if (size.digits < (size.decimals == 0 ? 1024 : 1000)) return size;
    }
  }
}

}  // namespace memtrace::format
