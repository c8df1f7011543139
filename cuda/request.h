// What is known of the request that PyTorch's caching allocator is serving on this thread. The hooks fill it in while
// the allocator works, and it ends when the allocator reports a block or an OOM.
#pragma once

#include <cstdint>

#include "format/pools.h"

namespace memtrace::cuda {

struct Request {
  format::Placement placement;       // its stream counts only if `has_stream`
  bool has_stream = false;           // otherwise it is for the thread's current stream
  std::uint64_t driver_refused = 0;  // the size of the latest segment or page that the driver refused it
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local Request current_request;

// The pool and stream of the current request. Makes no CUDA call, so a CUPTI callback may use it.
format::Placement PlacementOfRequest(int device);

}  // namespace memtrace::cuda
