// Answers questions about the lines of one Python file, each in a time that does not grow with the file.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "shim/base/pages.h"
#include "shim/base/text.h"

namespace memtrace::shim {

struct IndexedLine {
  std::uint32_t start;
  std::uint32_t parent;  // the number of the nearest earlier line that is indented less, or 0
};

// Appends an entry for each line. False if there is no memory.
bool IndexLines(std::string_view text, PageVector<IndexedLine>& lines);

// Lines are numbered from 1. A line that the file does not have is empty.
struct SourceText {
  static constexpr std::size_t kLongestQuote = 400;

  // The line without its indentation and its secrets, cut to a readable length.
  Text<kLongestQuote + 1> Quote(int line) const;

  // The class whose body holds the definition at `line`, for Pythons whose code objects do not say.
  std::string_view EnclosingClass(int line) const;

  // The line of the innermost `for`, `while` or `def` around `line`, going by indentation. 0 if there is none.
  int EnclosingScope(int line) const;

  std::string_view text;
  std::span<const IndexedLine> lines;
};

}  // namespace memtrace::shim
