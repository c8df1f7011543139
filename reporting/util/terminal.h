// The command's two streams: results on stdout, everything else on stderr.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace memtrace {

enum class Ink : std::uint8_t { kPlain, kBold, kDim, kRed, kGreen, kYellow, kCyan };

struct StyledText {
  std::string text;
  Ink ink = Ink::kPlain;
};
using StyledLine = std::vector<StyledText>;

// How text is laid out for one stream. The default suits a file or a pipe.
struct Terminal {
  bool color = false;
  std::size_t width = 120;

  // Colour only on a terminal, and not under NO_COLOR or TERM=dumb.
  static Terminal For(std::FILE* stream);

  // `text` made terminal-safe, in colour if there is any.
  [[nodiscard]] std::string Paint(Ink ink, std::string_view text) const;
};

// Writes a result to stdout. Fails if it could not be written, as on a full disk.
absl::Status PrintResult(std::string_view text);

// Writes "memtrace: MESSAGE" to stderr as one terminal-safe line.
void PrintNotice(std::string_view message);

}  // namespace memtrace
