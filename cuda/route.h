// For a hooked CUDA call: who made it, and which function would have received it without us.
#pragma once

#include <atomic>
#include <cstdint>

#include "cuda/binaries.h"

namespace memtrace::cuda {

enum class Caller : std::uint8_t {
  kUntraced,   // anyone, in a process without PyTorch's CUDA allocator or forked from one that used CUDA
  kAllocator,  // libc10_cuda
  kLibrary,    // any other code
};

struct Route {
  void* real = nullptr;  // null if no loaded library defines it, as when a program only probes for CUDA
  Caller caller = Caller::kUntraced;
};

// A process can hold several copies of a CUDA library, such as CuPy's runtime and PyTorch's, each with its own last
// error. One hook stands in front of them all, and sends each caller to the copy that the loader bound it to.
class Hooked {
 public:
  constexpr Hooked(Library library, const char* name) : library_(library), name_(name) {}

  Route RouteFrom(const void* return_address);

 private:
  Library library_;
  const char* name_;
  std::atomic<void*> for_allocator_{nullptr};
  std::atomic<void*> latest_{nullptr};
};

Caller CallerAt(const void* return_address);

// For a callback, which has no return address of use: whether libc10_cuda is among the innermost frames.
bool CalledByAllocator();

// A forked child cannot use its parent's CUDA state, so once this was called, children only pass calls on.
void StopTracingInForks();
bool InForkedChild();

}  // namespace memtrace::cuda
