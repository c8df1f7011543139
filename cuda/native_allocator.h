// Hooks on the virtual functions of PyTorch's caching allocator, which is the only place that hears of every pool.
//
// libc10_cuda does not export these functions, and their order in the vtable differs between releases. So they are
// looked up by name in the file's full symbol table, and the allocator is given a copy of its vtable with the hooks in
// it. A name spells out the function's parameters, so a function that has changed is not found, and not hooked.
#pragma once

#include <span>
#include <string_view>

namespace memtrace::cuda::native_allocator {

struct Method {
  std::string_view name;  // how its mangled name goes on after the class
  void* hook = nullptr;   // null for a function that is only to be called
  void* real = nullptr;   // set by Attach

  template <typename Result, typename... Arguments>
  Result Call(Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(real)(arguments...);
  }
};

// Finds and hooks what it can of `methods`. False if another allocator is in use, or if the file has no symbol table.
bool Attach(std::span<Method* const> methods);

// The allocator that PyTorch uses for tensors, of whatever kind. Null if that cannot be told.
void* Current();

}  // namespace memtrace::cuda::native_allocator
