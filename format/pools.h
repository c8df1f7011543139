// Where PyTorch's CUDA allocator keeps a segment. It reuses a segment's free bytes only for requests from the same pool
// on the same stream, so those two say who the bytes are of use to.
#pragma once

#include <cstdint>

namespace memtrace::format {

enum class PoolKind : std::uint8_t {
  kOrdinary = 0,  // the allocator's own pool, which is not private
  kGraph = 1,     // made by capturing a CUDA graph
  kMemPool = 2,   // made by torch.cuda.MemPool
};

// PyTorch's own name for a pool, which is `segment_pool_id` in a snapshot. The ordinary pool's is (0, 0).
struct PoolId {
  std::uint64_t first = 0;
  std::uint64_t second = 0;

  constexpr bool operator==(const PoolId&) const = default;
};

// Of a segment, or of a request that was refused.
struct Placement {
  std::uint64_t stream = 0;  // its cudaStream_t, which is 0 for the default stream
  PoolId pool{};
  PoolKind pool_kind = PoolKind::kOrdinary;
  std::uint32_t pool_stack = 0;  // the Python stack that made the pool

  constexpr bool operator==(const Placement&) const = default;
};

// What is known of a refused request besides its size. The last four are parts of the allocator's free bytes that this
// request could not have used, however they were arranged.
struct Refusal {
  std::int64_t driver_refused = -1;  // the segment or page that the driver refused; 0: it was not asked; -1: not known
  std::int64_t in_other_pools = 0;
  std::int64_t on_other_streams = 0;
  std::int64_t waiting = 0;   // freed, but held until a stream named by record_stream has caught up
  std::int64_t unmapped = 0;  // with no memory of the card behind them

  constexpr bool operator==(const Refusal&) const = default;
};

// Parts of PyTorch's segments that another library has unmapped, as an inference engine does to sleep.
struct Unmapped {
  std::int64_t bytes = 0;
  std::int64_t tensor_bytes = 0;  // of those
};

}  // namespace memtrace::format
