// The account of each card's memory, whichever hook saw it. Any thread may call these, and all keep errno.
#pragma once

#include <cstdint>

#include "cuda/abi.h"
#include "cuda/owner.h"

namespace memtrace::cuda {

// These make no CUDA call, so a CUPTI callback may use them. Report a free before the memory is released.
void Allocated(Owner owner, int device, const void* address, std::uint64_t size);
void Freed(const void* address);
void Pinned(const void* address, std::uint64_t size);
void Unpinned(const void* address);
void Refused();  // another library's request failed

// The virtual memory calls. Memory counts while it is mapped, once however often, and only in the process that made it.
void Created(std::uint64_t handle, const abi::AllocationProperties& properties);
void Released(std::uint64_t handle);
void Mapped(Owner owner, std::uint64_t handle, std::uintptr_t address, std::uint64_t size);
void Unmapped(std::uintptr_t address, std::uint64_t size);

enum class Backend : std::uint8_t { kUnknown, kNative, kAsync, kUncached, kPluggable };

// Records which allocator PyTorch uses, and what cannot be seen with it.
void UseBackend(Backend backend);

bool HasSegments();  // with true addresses, as only the native allocator has
std::uint64_t ReservedBytes(int device);
bool AnyCardUsed();

// The rest ask the driver.

// Records the card's identity the first time, and the driver's figures if memory was taken or released since the last.
void UpdateCard(int device);

// The cudaMallocAsync backend has no segments. One block, at a made-up address, stands for the driver's pool.
void UpdatePool(int device);

}  // namespace memtrace::cuda
