#include "cuda/route.h"

#include <pthread.h>
#include <unwind.h>

#include <array>

#include "shim/base/own_stack.h"

namespace memtrace::cuda {
namespace {

// c10::cuda::device_count(), which every release of libc10_cuda defines.
constexpr const char* kAllocatorMark = "_ZN3c104cuda12device_countEv";

std::atomic<bool> forked_child;
std::atomic<std::uintptr_t> allocator_begin;
std::atomic<std::uintptr_t> allocator_end;

struct CachedRoute {
  const Hooked* hooked;
  const void* return_address;
  std::uint64_t generation;
  void* real;
};
[[gnu::tls_model("initial-exec")]] thread_local std::array<CachedRoute, 4> cached_routes;
[[gnu::tls_model("initial-exec")]] thread_local unsigned next_cached_route;

void FindAllocator() {
  if (allocator_end != 0) return;
  if (const auto code = CodeAround(kAllocatorMark)) {
    allocator_begin = code->begin;
    allocator_end = code->end;
  }
}

}  // namespace

Route Hooked::RouteFrom(const void* return_address) {
  // libc10_cuda is never unloaded, so its calls need not wait for the loader's lock. They can hold the GIL, which the
  // owner of that lock may want: threadpoolctl walks the binaries with a Python callback.
  if (for_allocator_ != nullptr && CallerAt(return_address) == Caller::kAllocator) {
    return {for_allocator_, Caller::kAllocator};
  }
  // Walking the loaded binaries can hang after a fork.
  if (InForkedChild() && latest_ != nullptr) return {latest_, Caller::kUntraced};
  const std::uint64_t generation = LoaderGeneration();
  for (const CachedRoute& route : cached_routes) {
    if (route.hooked == this && route.return_address == return_address && route.generation == generation) {
      return {route.real, CallerAt(return_address)};
    }
  }
  FindAllocator();
  const Route route{FindBoundFunction(library_, name_, return_address), CallerAt(return_address)};
  latest_ = route.real;
  if (route.caller == Caller::kAllocator) {
    for_allocator_ = route.real;
  } else {
    cached_routes[next_cached_route++ % cached_routes.size()] = {this, return_address, generation, route.real};
  }
  return route;
}

Caller CallerAt(const void* return_address) {
  const std::uintptr_t end = allocator_end;
  if (end == 0 || InForkedChild()) return Caller::kUntraced;
  const auto address = reinterpret_cast<std::uintptr_t>(return_address);
  return address >= allocator_begin && address < end ? Caller::kAllocator : Caller::kLibrary;
}

bool CalledByAllocator() {
  struct Walk {
    int frames_left = 28;
    bool found = false;
  } walk;
  shim::OnOwnStack([&walk] {
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* data) {
          Walk& state = *static_cast<Walk*>(data);
          state.found = CallerAt(reinterpret_cast<const void*>(_Unwind_GetIP(frame))) == Caller::kAllocator;
          return state.found || --state.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
        },
        &walk);
  });
  return walk.found;
}

void StopTracingInForks() {
  static std::atomic<bool> registered;
  if (!registered.load(std::memory_order_relaxed) && !registered.exchange(true)) {
    pthread_atfork(nullptr, nullptr, [] { forked_child = true; });
  }
}

bool InForkedChild() { return forked_child.load(std::memory_order_relaxed); }

}  // namespace memtrace::cuda
