// What PyTorch's CUDA allocators report, and what that tells of the calls that they made.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/owner.h"

namespace memtrace::cuda {

// Whether a cudaMalloc that libc10_cuda made at `call_site`, and that succeeded or not, is for a segment or a tensor.
Owner OwnerOfAllocatorMalloc(const void* call_site, std::uint64_t size, bool succeeded);

// For libc10_cuda's next call: if it reported no block since its last segment on this thread, that was a tensor.
void NoteUnreportedSegment();

// Records an OOM that the program is about to get, with the card's state and the verdict for stderr.
// `reserved` is PyTorch's own figure, where it gives one.
void OnOom(int device, std::uint64_t requested, std::optional<std::uint64_t> reserved = std::nullopt);

}  // namespace memtrace::cuda
