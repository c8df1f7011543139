// Hooks on the CUDA runtime's memory calls.
#include <cstddef>

#include "cuda/abi.h"
#include "cuda/allocator_events.h"
#include "cuda/cards.h"
#include "cuda/cupti.h"
#include "cuda/driver.h"
#include "cuda/mapping_hooks.h"
#include "cuda/owner.h"
#include "cuda/route.h"
#include "format/segments.h"
#include "shim/base/system.h"

namespace memtrace::cuda {
namespace {

using abi::Status;

// One call of a hook.
class Call {
 public:
  Call(Hooked& hooked, const void* return_address)
      : route_(hooked.RouteFrom(return_address)), return_address_(return_address), owner_(OwnerScope::Current()) {}

  [[nodiscard]] bool traced() const { return route_.caller != Caller::kUntraced && owner_ != Owner::kCounted; }
  [[nodiscard]] bool by_allocator() const { return route_.caller == Caller::kAllocator; }
  [[nodiscard]] const void* site() const { return return_address_; }
  [[nodiscard]] Owner owner() const { return owner_; }

  // For calls that make a context, after which other libraries may allocate.
  void StartCupti() const {
    if (!traced()) return;
    StopTracingInForks();
    cupti::Start();
  }

  template <typename... Arguments>
  Status Forward(Arguments... arguments) const {  // NOLINT(modernize-use-nodiscard): a status is always passed on
    if (route_.real == nullptr) return abi::kNoDevice;
    const OwnerScope scope(Owner::kCounted);
    return reinterpret_cast<Status (*)(Arguments...)>(route_.real)(arguments...);
  }

 private:
  Route route_;
  const void* return_address_;
  Owner owner_;
};

#define MEMTRACE_RUNTIME_CALL(name)                   \
  static constinit Hooked hooked("libcudart", #name); \
  const Call call(hooked, __builtin_return_address(0))

// A segment that is refused is no OOM: the allocator empties its cache, tries again, and reports if that fails too.
void RecordDeviceMalloc(Owner owner, Status status, void* const* address, std::size_t size, bool from_pool = false) {
  const shim::KeepErrno keep;
  const auto device = driver::CurrentDevice();
  if (!device) return;
  if (from_pool) UpdatePool(*device);
  if (status == abi::kSuccess) {
    Allocated(owner, *device, *address, size);
    UpdateCard(*device);
  } else if (status == abi::kOutOfMemory && owner == Owner::kTensor) {
    OnOom(*device, size);
  } else if (status == abi::kOutOfMemory && owner == Owner::kOtherLibrary) {
    Refused();
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Status cudaSetDevice(int device) {
  MEMTRACE_RUNTIME_CALL(cudaSetDevice);
  call.StartCupti();
  return call.Forward(device);
}

Status cudaMalloc(void** address, std::size_t size) {
  MEMTRACE_RUNTIME_CALL(cudaMalloc);
  call.StartCupti();
  const Status status = call.Forward(address, size);
  if (!call.traced() || size == 0) return status;
  const Owner owner =
      call.by_allocator() ? OwnerOfAllocatorMalloc(call.site(), size, status == abi::kSuccess) : call.owner();
  RecordDeviceMalloc(owner, status, address, size);
  return status;
}

Status cudaMallocManaged(void** address, std::size_t size, unsigned flags) {
  MEMTRACE_RUNTIME_CALL(cudaMallocManaged);
  call.StartCupti();
  const Status status = call.Forward(address, size, flags);
  if (call.traced()) RecordDeviceMalloc(call.owner(), status, address, size);
  return status;
}

Status cudaFree(void* address) {
  MEMTRACE_RUNTIME_CALL(cudaFree);
  if (address == nullptr) call.StartCupti();  // the usual way to make a context
  if (call.traced()) Freed(address);
  return call.Forward(address);
}

Status cudaMallocAsync(void** address, std::size_t size, void* stream) {
  MEMTRACE_RUNTIME_CALL(cudaMallocAsync);
  call.StartCupti();
  const Status status = call.Forward(address, size, stream);
  if (!call.traced()) return status;
  if (call.by_allocator()) UseBackend(format::kAsyncBackend);
  RecordDeviceMalloc(call.by_allocator() ? Owner::kTensor : call.owner(), status, address, size, call.by_allocator());
  return status;
}

Status cudaFreeAsync(void* address, void* stream) {
  MEMTRACE_RUNTIME_CALL(cudaFreeAsync);
  if (call.traced()) Freed(address);
  return call.Forward(address, stream);
}

Status cudaMemPoolTrimTo(void* pool, std::size_t kept) {
  MEMTRACE_RUNTIME_CALL(cudaMemPoolTrimTo);
  const Status status = call.Forward(pool, kept);
  if (!call.traced() || !call.by_allocator()) return status;
  const shim::KeepErrno keep;
  if (const auto device = driver::CurrentDevice()) UpdatePool(*device);
  return status;
}

Status cudaHostAlloc(void** address, std::size_t size, unsigned flags) {
  MEMTRACE_RUNTIME_CALL(cudaHostAlloc);
  call.StartCupti();
  const Status status = call.Forward(address, size, flags);
  if (call.traced() && status == abi::kSuccess) Pinned(*address, size);
  return status;
}

Status cudaMallocHost(void** address, std::size_t size) {
  MEMTRACE_RUNTIME_CALL(cudaMallocHost);
  call.StartCupti();
  const Status status = call.Forward(address, size);
  if (call.traced() && status == abi::kSuccess) Pinned(*address, size);
  return status;
}

Status cudaFreeHost(void* address) {
  MEMTRACE_RUNTIME_CALL(cudaFreeHost);
  if (call.traced()) Unpinned(address);
  return call.Forward(address);
}

Status cudaHostRegister(void* address, std::size_t size, unsigned flags) {
  MEMTRACE_RUNTIME_CALL(cudaHostRegister);
  call.StartCupti();
  const Status status = call.Forward(address, size, flags);
  if (call.traced() && status == abi::kSuccess) Pinned(address, size);
  return status;
}

Status cudaHostUnregister(void* address) {
  MEMTRACE_RUNTIME_CALL(cudaHostUnregister);
  if (call.traced()) Unpinned(address);
  return call.Forward(address);
}

Status cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t flags, int* found) {
  MEMTRACE_RUNTIME_CALL(cudaGetDriverEntryPoint);
  const Status status = call.Forward(name, function, flags, found);
  if (call.by_allocator() && status == abi::kSuccess) *function = WrapDriverFunction(name, *function);
  return status;
}

Status cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version, std::uint64_t flags,
                                        int* found) {
  constexpr unsigned kFirstUnknownVersion = 14000;  // its functions may take other arguments
  MEMTRACE_RUNTIME_CALL(cudaGetDriverEntryPointByVersion);
  const Status status = call.Forward(name, function, version, flags, found);
  if (call.by_allocator() && status == abi::kSuccess && version < kFirstUnknownVersion) {
    *function = WrapDriverFunction(name, *function);
  }
  return status;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace memtrace::cuda
