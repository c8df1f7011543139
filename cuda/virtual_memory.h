// The driver's virtual memory calls, whichever hook saw them. Memory counts while it is mapped, once however often, and
// only in the process that made it. None of these makes a CUDA call, so a CUPTI callback may use them.
//
// An inference engine sleeps by unmapping PyTorch's segments behind its back, and wakes by mapping new memory there.
// Those segments stay in the ledger, as they do in PyTorch's figures, and the holes in them are kept here.
#pragma once

#include <cstdint>

#include "cuda/abi.h"
#include "cuda/owner.h"
#include "format/pools.h"
#include "format/segments.h"
#include "shim/base/pages.h"

namespace memtrace::cuda {

void Created(std::uint64_t handle, const abi::AllocationProperties& properties);
void Released(std::uint64_t handle);
void Mapped(Owner owner, std::uint64_t handle, std::uintptr_t address, std::uint64_t size);
void Unmapped(std::uintptr_t address, std::uint64_t size);

// For a segment that is given back. True if there was a hole in it.
bool CloseHoles(std::uintptr_t address, std::uint64_t size);

// Sorted by address. Each lies inside one segment.
shim::PageVector<format::Extent> Holes(int device);

format::Unmapped UnmappedBytes(int device);

}  // namespace memtrace::cuda
