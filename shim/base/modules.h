// Finds which loaded binary an address belongs to.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace memtrace::shim {

// The loaded binary that holds an address. The views last while it stays loaded.
struct LoadedModule {
  bool known = false;
  std::uintptr_t base = 0;
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  std::string_view path{};  // empty for the program itself
  std::string_view build_id{};

  bool Holds(const void* address) const { return reinterpret_cast<std::uintptr_t>(address) - start < end - start; }
};

// Fills in the module of each address. It takes the loader's lock: call it holding none.
void FindModules(std::span<const std::uintptr_t> addresses, std::span<LoadedModule> modules);

LoadedModule ModuleOf(const void* address);

// The word of glibc's lock on its list of binaries, which is 0 while no thread holds it. Null if it cannot be found.
// Fork does not release that lock, so a child that finds it held can never go through the list.
const int* FindLoaderLock();

}  // namespace memtrace::shim
