// PyTorch's cudaMallocAsync backend reports nothing, and not each of its calls to the runtime is a tensor or an OOM:
// it tries again after trimming its pool, and it finds room for cuDNN's workspace by asking for all that is free.
// Both are told from the order of its calls on one thread.
#pragma once

#include <cstdint>

#include "cuda/abi.h"

namespace memtrace::cuda::async_backend {

// After a cudaMallocAsync, and before a cudaMemGetInfo, that libc10_cuda made at `call_site`. Both keep errno.
void OnMalloc(void* call_site, abi::Status status, void* const* address, std::uint64_t size);
void OnMemoryQuery(void* call_site);

// After a cudaMemPoolTrimTo.
void OnTrim();

}  // namespace memtrace::cuda::async_backend
