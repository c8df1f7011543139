#include "cuda/waiting.h"

#include <array>
#include <atomic>
#include <mutex>

#include "cuda/function.h"
#include "cuda/route.h"
#include "shim/base/flat_map.h"
#include "shim/base/lock.h"
#include "shim/base/system.h"
#include "shim/core/record.h"

namespace memtrace::cuda::waiting {
namespace {

// The start of the allocator's TraceEntry.
struct TraceEntry {
  int action;
  std::uintptr_t address;
};
constexpr int kFreeRequested = 1;
constexpr int kFreeCompleted = 2;

using Tracker = Function<void, TraceEntry>;

// A block that record_stream was called for. Both fields are 0 until it is freed.
struct Shared {
  int device;
  std::uint64_t size;
};
constinit shim::SpinLock blocks_lock;
constinit shim::Immortal<shim::FlatMap<std::uint64_t, Shared>> blocks;
constinit std::array<std::atomic<std::uint64_t>, format::kMaxCudaDevices> bytes;

// The allocator calls this under its lock. A block is still in the ledger when its free is requested.
void Track(const Tracker::Storage& /*storage*/, const TraceEntry& entry) {
  if ((entry.action != kFreeRequested && entry.action != kFreeCompleted) || InForkedChild()) return;
  const std::lock_guard lock(blocks_lock);
  Shared* shared = blocks->Find(entry.address);
  if (shared == nullptr) return;
  if (entry.action == kFreeCompleted) {
    bytes[shared->device] -= shared->size;
    blocks->Erase(entry.address);
    return;
  }
  const auto block = shim::FindBlock(format::Gauge::kTensors, reinterpret_cast<const void*>(entry.address));
  if (!block || block->device < 0 || shared->size != 0) return;
  *shared = {block->device, block->size};
  bytes[block->device] += block->size;
}

}  // namespace

constinit native_allocator::Method record_stream{"12recordStreamERKNS_7DataPtrENS0_10CUDAStreamE"};
constinit native_allocator::Method attach_tracker{"27attachAllocatorTraceTrackerESt8functionIFvRK"};

void RecordStream(void* allocator, void* const* data, std::uint64_t device, std::uint64_t stream) {
  record_stream.Call<void>(allocator, data, device, stream);
  if (attach_tracker.real == nullptr || *data == nullptr || InForkedChild()) return;
  const shim::KeepErrno keep;
  // With a tracker the allocator describes each of its events, so only a program that needs one gets one.
  static std::atomic<bool> attached;
  if (!attached.exchange(true)) {
    Tracker tracker{{}, Tracker::ManageTrivially, Track};
    attach_tracker.Call<void>(allocator, &tracker);
  }
  // The tracker hears nothing of other storage, such as another process's, so its entry would stay for ever.
  if (!shim::FindBlock(format::Gauge::kTensors, *data)) return;
  const std::lock_guard lock(blocks_lock);
  blocks->Insert(reinterpret_cast<std::uintptr_t>(*data), {});
}

std::uint64_t Bytes(int device) { return bytes[device].load(std::memory_order_relaxed); }

shim::PageVector<format::Extent> Blocks(int device) {
  shim::PageVector<format::Extent> extents;
  const std::lock_guard lock(blocks_lock);
  blocks->ForEach([&](std::uint64_t address, const Shared& shared) {
    if (shared.size == 0 || shared.device != device) return;
    extents.Push({static_cast<std::int64_t>(address), static_cast<std::int64_t>(shared.size)});
  });
  format::SortByAddress(extents);
  return extents;
}

}  // namespace memtrace::cuda::waiting
