// All that the shim knows of CPython's structures: byte offsets, for 64-bit builds with the GIL.
// tests/e2e/test_layouts.py compares them with each Python's own headers.
#pragma once

#include <array>
#include <cstddef>

namespace memtrace::shim {

inline constexpr std::size_t kAbsent = ~std::size_t{0};

struct PythonLayout {
  int minor;
  // PyThreadState. With `cframe_top`, `top` points to a _PyCFrame, which has the frame there.
  std::size_t top;
  std::size_t cframe_top;
  // A frame. Up to 3.10 `instruction` is an int offset, and after it a pointer into the code object.
  std::size_t code;
  std::size_t previous;
  std::size_t instruction;
  std::size_t owner;
  std::size_t is_entry;
  // PyCodeObject. `bytecode` is also the type's basic size, which identifies the layout at run time.
  std::size_t first_line;
  std::size_t filename;
  std::size_t name;
  std::size_t qualified_name;
  std::size_t line_table;
  std::size_t first_traceable;
  std::size_t bytecode;
  // The characters of a compact string: ASCII, and other.
  std::size_t ascii_data;
  std::size_t wide_data;
};

inline constexpr std::array<PythonLayout, 7> kPythonLayouts = {{
    {9, 24, kAbsent, 32, 24, 104, kAbsent, kAbsent, 40, 104, 112, kAbsent, 120, kAbsent, 176, 48, 72},
    {10, 24, kAbsent, 32, 24, 96, kAbsent, kAbsent, 40, 104, 112, kAbsent, 120, kAbsent, 176, 48, 72},
    {11, 56, 8, 32, 48, 56, 69, 68, 72, 112, 120, 128, 136, 168, 184, 48, 72},
    {12, 56, 0, 0, 8, 56, 70, kAbsent, 68, 112, 120, 128, 136, 176, 192, 40, 56},
    {13, 72, kAbsent, 0, 8, 56, 70, kAbsent, 68, 112, 120, 128, 136, 184, 200, 40, 56},
    {14, 72, kAbsent, 0, 8, 56, 74, kAbsent, 68, 112, 120, 128, 136, 192, 208, 40, 56},
    {15, 72, kAbsent, 0, 8, 56, 74, kAbsent, 68, 112, 120, 128, 136, 192, 208, 40, 56},
}};

// A code object's tuple of constants, which holds the code of the functions inside it, and the items of a tuple.
constexpr std::size_t CodeConstants(const PythonLayout& layout) { return layout.minor < 11 ? 56 : 24; }
constexpr std::size_t TupleItems(const PythonLayout& layout) { return layout.minor < 14 ? 24 : 32; }

// The same in every version.
inline constexpr std::size_t kObjectType = 8;
inline constexpr std::size_t kObjectSize = 16;  // of bytes or a tuple, and the length of a string
inline constexpr std::size_t kBytesData = 32;
inline constexpr std::size_t kStringState = 32;
inline constexpr std::size_t kTypeBasicSize = 32;
inline constexpr std::size_t kTypeDealloc = 48;
inline constexpr int kOwnedByGenerator = 1;
inline constexpr int kFirstInterpreterOwner = 3;  // such a frame marks an entry from C and runs no Python code

}  // namespace memtrace::shim
