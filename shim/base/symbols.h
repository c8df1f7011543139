// Finds functions in loaded binaries by reading their symbol tables.
//
// dlsym cannot do this job: RTLD_NEXT misses libraries that Python loaded with RTLD_LOCAL, dlopen(RTLD_NOLOAD) during
// `import torch` would run a library's constructors early, and both call malloc and overwrite dlerror.
#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>

// Marks a definition that the library exports. It must also match shim/exports.map.
#define MEMTRACE_EXPORT [[gnu::visibility("default")]]

// Marks a variable that a header declares and a hot path reads, so that the read needs no table of addresses.
#define MEMTRACE_SHARED [[gnu::visibility("hidden")]] extern constinit

// Marks a Symbol for ResolveSymbols.
#define MEMTRACE_SYMBOL [[gnu::section("memtrace_symbols"), gnu::used]] constinit

struct dl_phdr_info;

namespace memtrace::shim {

struct Definition {
  void* address = nullptr;
  std::size_t size = 0;
};

// The first definition in any binary, the program included.
Definition FindSymbol(const char* name);

// The first definition in a binary loaded after this library: the function that a hook stands in front of.
// This and the next function pass over other copies of memtrace, which would record each event again.
void* FindNextSymbol(const char* name);

// The definition in one binary, for a callback of dl_iterate_phdr.
void* FindSymbolIn(const dl_phdr_info& binary, const char* name);

// Calls `visit(argument, name, definition)` for each symbol that starts with `prefix`, in the binary that holds
// `address`. The names last while the binary stays loaded.
void ForEachSymbol(const void* address, std::string_view prefix, void* argument,
                   void (*visit)(void* argument, const char* name, Definition definition));

// Whether another copy of memtrace was loaded before this one.
bool IsSecondCopy();

// Looks up every MEMTRACE_SYMBOL now, because the lookup can hang in the child of a fork.
void ResolveSymbols();

struct alignas(16) SymbolEntry {
  const char* name;
  std::atomic<void*> address{nullptr};
};

// Says which function is missing and aborts, as the dynamic loader would have without the hook.
void* RequireSymbol(SymbolEntry& entry);

template <typename Signature>
class Symbol;

// The real function behind a hook, or one that the shim calls.
template <typename Result, typename... Arguments>
class Symbol<Result(Arguments...)> {
 public:
  using Function = Result (*)(Arguments...);

  explicit constexpr Symbol(const char* name) : entry_{name} {}

  // Null if it was not there at the last ResolveSymbols.
  Function IfResolved() const { return reinterpret_cast<Function>(entry_.address.load(std::memory_order_relaxed)); }

  Function Get() {
    const Function function = IfResolved();
    return function != nullptr ? function : reinterpret_cast<Function>(RequireSymbol(entry_));
  }

  Result operator()(Arguments... arguments) { return Get()(arguments...); }

 private:
  SymbolEntry entry_;
};

}  // namespace memtrace::shim
