#include "cuda/request.h"

#include "shim/base/symbols.h"

namespace memtrace::cuda {
namespace {

// c10::cuda::CUDAStream
struct Stream {
  std::int64_t device;
  std::int64_t id;
};

MEMTRACE_SYMBOL shim::Symbol<Stream(std::int8_t)> current_stream("_ZN3c104cuda20getCurrentCUDAStreamEa");
MEMTRACE_SYMBOL shim::Symbol<void*(const Stream*)> handle_of("_ZNK3c104cuda10CUDAStream6streamEv");

}  // namespace

constinit thread_local Request current_request;

format::Placement PlacementOfRequest(int device) {
  format::Placement placement = current_request.placement;
  if (!current_request.has_stream) {
    // The allocator has just made these two calls itself, so they have nothing left to set up.
    const Stream stream = current_stream(static_cast<std::int8_t>(device));
    placement.stream = reinterpret_cast<std::uintptr_t>(handle_of(&stream));
  }
  return placement;
}

}  // namespace memtrace::cuda
