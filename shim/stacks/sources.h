// Quotes Python source files, so that a report needs nothing but the trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "shim/base/flat_map.h"
#include "shim/base/pages.h"

namespace memtrace::shim {

// A line without its indentation, cut to a readable length. Empty if there is none.
std::string_view SourceLine(std::string_view content, int line);

// The class whose body holds the definition at `line`, for Pythons whose code objects do not say.
std::string_view EnclosingClass(std::string_view content, int line);

// The line of the innermost `for`, `while` or `def` around `line`, going by indentation. 0 if there is none.
int EnclosingScope(std::string_view content, int line);

// Source files. The user's own are kept as they were when first seen, since people edit them while a job runs.
// Not thread-safe.
class Sources {
 public:
  // Valid until the next call. Empty if the file cannot be read.
  std::string_view Content(std::uint32_t file, std::string_view path);

 private:
  struct Span {
    std::size_t start;
    std::size_t size;
  };

  PageVector<char> kept_;
  FlatMap<std::uint64_t, Span> spans_;
  PageVector<char> latest_;
  std::uint32_t latest_file_ = 0;
};

}  // namespace memtrace::shim
