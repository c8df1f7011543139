// Answers questions about the lines of one Python file, all but Locate in a time that does not grow with the file.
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

  // Where the statement that a traceback of some earlier version quoted at `line` is now: still there, or else at the
  // only such line in a function of that name. 0 if it is gone or cannot be told from another.
  int Locate(int line, std::string_view statement, std::string_view function) const;

  std::string_view text;
  std::span<const IndexedLine> lines;
};

}  // namespace memtrace::shim
