// What the library tells its CUDA part. PyTorch's caching allocator reports through the same functions as its other
// allocators do, so the hooks in shim/ hear it first. cuda/ implements this, and shim/ knows nothing else of cuda/.
#pragma once

#include <cstdint>

namespace memtrace::shim::cuda_listener {

// The caching allocator's block has been recorded. `allocated` and `reserved` are PyTorch's own totals.
void OnCachedAlloc(int device, std::uint64_t allocated, std::uint64_t reserved);

// The caching allocator is about to throw. The listener records the OOM, since it can add the card's state.
void OnOom(int device, std::uint64_t requested, std::uint64_t reserved);

}  // namespace memtrace::shim::cuda_listener
