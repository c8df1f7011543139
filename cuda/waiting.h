// Blocks that wait on record_stream. PyTorch reports such a block as freed at once, but cannot hand it out again until
// the other stream has finished with it.
#pragma once

#include <cstdint>

#include "cuda/native_allocator.h"
#include "format/segments.h"
#include "shim/base/pages.h"

namespace memtrace::cuda::waiting {

extern constinit native_allocator::Method record_stream;
extern constinit native_allocator::Method attach_tracker;

// The hook for `record_stream`. The last two arguments are the two words of a CUDAStream.
void RecordStream(void* allocator, void* const* data, std::uint64_t device, std::uint64_t stream);

std::uint64_t Bytes(int device);

// Sorted by address.
shim::PageVector<format::Extent> Blocks(int device);

}  // namespace memtrace::cuda::waiting
