#include "cuda/mapping_hooks.h"

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "cuda/abi.h"
#include "cuda/card_memory.h"
#include "cuda/cupti.h"
#include "cuda/owner.h"
#include "cuda/request.h"
#include "cuda/route.h"
#include "cuda/virtual_memory.h"

namespace memtrace::cuda {
namespace {

using abi::Status;

template <auto kHook>
std::atomic<void*> real;

template <auto kHook, typename... Arguments>
Status Forward(Arguments... arguments) {
  const OwnerScope scope(Owner::kCounted);
  return reinterpret_cast<decltype(kHook)>(real<kHook>.load())(arguments...);
}

template <auto kHook>
void* Wrap(void* function) {
  void* known = nullptr;
  const bool ours = real<kHook>.compare_exchange_strong(known, function) || known == function;
  return ours ? reinterpret_cast<void*>(kHook) : function;
}

Status Create(std::uint64_t* handle, std::size_t size, const abi::AllocationProperties* properties,
              std::uint64_t flags) {
  const Status status = Forward<Create>(handle, size, properties, flags);
  if (status == abi::kOutOfMemory && CallerAt(__builtin_return_address(0)) == Caller::kAllocator) {
    current_request.driver_refused = size;
  }
  if (status != abi::kSuccess || InForkedChild()) return status;
  StopTracingInForks();
  cupti::Start();
  Created(*handle, *properties);
  return status;
}

Status Release(std::uint64_t handle) {
  if (!InForkedChild()) Released(handle);
  return Forward<Release>(handle);
}

// libtorch_cuda calls through libc10_cuda's pointers too, for memory that is not the allocator's.
Status Map(std::uintptr_t address, std::size_t size, std::size_t offset, std::uint64_t handle, std::uint64_t flags) {
  const Caller caller = CallerAt(__builtin_return_address(0));
  const Status status = Forward<Map>(address, size, offset, handle, flags);
  if (status == abi::kSuccess && caller != Caller::kUntraced) {
    Mapped(caller == Caller::kAllocator ? Owner::kSegment : OwnerScope::Current(), handle, address, size);
  }
  return status;
}

Status Unmap(std::uintptr_t address, std::size_t size) {
  card_memory::SampleBeforeRelease();
  if (!InForkedChild()) Unmapped(address, size);
  return Forward<Unmap>(address, size);
}

}  // namespace

void* WrapDriverFunction(std::string_view name, void* function) {
  if (function == nullptr) return nullptr;
  if (name == "cuMemCreate") return Wrap<Create>(function);
  if (name == "cuMemRelease") return Wrap<Release>(function);
  if (name == "cuMemMap") return Wrap<Map>(function);
  if (name == "cuMemUnmap") return Wrap<Unmap>(function);
  return function;
}

}  // namespace memtrace::cuda
