// Searches the loaded binaries for CUDA's libraries. All of this takes the loader's lock.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace memtrace::cuda {

// Changes whenever a library is loaded or unloaded.
std::uint64_t LoaderGeneration();

struct CodeRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};
// The loaded segment with the first definition of `name`.
std::optional<CodeRange> CodeAround(const char* name);

// The definition in the first library whose file name starts with `prefix`, and whose major version, if it has one, is
// no higher than `newest`. Other libraries use CUDA's names for stubs, or for variables that point to the functions.
void* FindInLibrary(std::string_view prefix, const char* name, std::int64_t newest = INT64_MAX);

// A CUDA library of which a process can hold several copies.
struct Library {
  std::string_view prefix;  // of its file name
  const char* witness;      // a function that every copy defines, and that nobody interposes
};

// The function that the code at `caller` would have reached by `name` without memtrace, or null. That can be another
// tool's hook.
void* FindBoundFunction(const Library& library, const char* name, const void* caller);

}  // namespace memtrace::cuda
