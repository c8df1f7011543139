#include "cuda/cards.h"

#include <array>
#include <atomic>
#include <mutex>

#include "cuda/cupti.h"
#include "cuda/driver.h"
#include "format/segments.h"
#include "shim/base/clock.h"
#include "shim/base/flat_map.h"
#include "shim/base/lock.h"
#include "shim/base/system.h"
#include "shim/core/record.h"

namespace memtrace::cuda {
namespace {

using format::Gauge;
using format::Kind;
using format::Severity;

struct Card {
  std::atomic<std::uint64_t> reserved{0};
  std::atomic<std::uint64_t> pool{0};
  std::atomic<bool> identified{false};
  std::atomic<bool> changed{false};
};
constinit std::array<Card, format::kMaxCudaDevices> cards;
std::atomic<bool> any_card_used;
std::atomic<Backend> current_backend;

struct Physical {
  int device;
  std::uintptr_t mapped_at;
};
constinit shim::SpinLock handles_lock;
constinit shim::Immortal<shim::FlatMap<std::uint64_t, Physical>> handles;

bool IsCard(int device) { return device >= 0 && device < format::kMaxCudaDevices; }
const void* Pointer(std::uintptr_t address) { return reinterpret_cast<const void*>(address); }

void Add(Owner owner, int device, const void* address, std::uint64_t size, std::uint8_t flags) {
  if (owner == Owner::kCounted || !IsCard(device) || address == nullptr || size == 0) return;
  const Kind kind = owner == Owner::kSegment ? Kind::kSegment : owner == Owner::kTensor ? Kind::kOwned : Kind::kForeign;
  shim::RecordAlloc(kind, device, address, size, kind == Kind::kSegment ? flags : 0);
  if (kind == Kind::kSegment) cards[device].reserved += size;
  cards[device].changed = true;
}

// Gives the size, or 0 if no block of the driver's starts there. A segment comes before a tensor at its start.
std::uint64_t Remove(const void* address) {
  for (const Gauge gauge : {Gauge::kReserved, Gauge::kForeign, Gauge::kTensors}) {
    const auto block = shim::FindBlock(gauge, address);
    if (!block || !IsCard(block->device)) continue;
    shim::RecordFree(gauge, address);
    if (gauge == Gauge::kReserved) cards[block->device].reserved -= block->size;
    cards[block->device].changed = true;
    return block->size;
  }
  return 0;
}

// cuMemGetInfo can take milliseconds, so beyond a first allowance it gets a hundredth of the time.
void SampleMemory(int device) {
  constexpr std::uint64_t kCostFactor = 100;
  constexpr std::uint64_t kAllowance = kCostFactor * 100 * shim::kMillisecond;
  static std::atomic<std::uint64_t> paid_until;
  const std::uint64_t start = shim::ReadClock();
  if (paid_until > start + kAllowance) return;
  cards[device].changed = false;
  const auto memory = driver::MemoryOf(device);
  paid_until = std::max(paid_until.load(), start) + (kCostFactor * (shim::ReadClock() - start));
  if (memory) shim::RecordDeviceMemory(device, memory->capacity - memory->free, memory->capacity);
}

}  // namespace

void Allocated(Owner owner, int device, const void* address, std::uint64_t size) {
  Add(owner, device, address, size, 0);
}

void Freed(const void* address) {
  if (address != nullptr) Remove(address);
}

void Pinned(const void* address, std::uint64_t size) {
  if (address != nullptr && size != 0) shim::RecordAlloc(Kind::kPinned, format::kCpuDevice, address, size);
}

void Unpinned(const void* address) {
  if (address != nullptr) shim::RecordFree(Gauge::kPinned, address);
}

void Refused() {
  shim::RecordProblem(Severity::kUnseen,
                      "A library outside PyTorch's allocator was refused device memory. That is not listed as an OOM, "
                      "since the library may have coped. It cannot use what PyTorch has cached.");
}

void Created(std::uint64_t handle, const abi::AllocationProperties& properties) {
  if (properties.location_type != abi::kLocationIsDevice || handle == 0) return;
  const shim::KeepErrno keep;
  const std::lock_guard lock(handles_lock);
  handles->Insert(handle, {properties.location_id, 0});
}

void Released(std::uint64_t handle) {
  const std::lock_guard lock(handles_lock);
  if (handle != 0) handles->Erase(handle);
}

void Mapped(Owner owner, std::uint64_t handle, std::uintptr_t address, std::uint64_t size) {
  Physical before{};
  {
    const std::lock_guard lock(handles_lock);
    const Physical* physical = handles->Find(handle);
    if (physical == nullptr) return;
    before = *physical;
  }
  for (const Gauge gauge : {Gauge::kReserved, Gauge::kForeign}) {
    if (before.mapped_at != 0 && shim::FindBlock(gauge, Pointer(before.mapped_at))) return;
  }
  Add(owner, before.device, Pointer(address), size, format::kContextExpandable);
  const std::lock_guard lock(handles_lock);
  if (Physical* physical = handles->Find(handle)) physical->mapped_at = address;
}

// One call can undo several mappings that lie end to end, though never a part of one.
void Unmapped(std::uintptr_t address, std::uint64_t size) {
  constexpr std::uint64_t kSmallestMapping = std::uint64_t{2} << 20;
  for (std::uint64_t offset = 0; offset < size;) {
    const std::uint64_t removed = Remove(Pointer(address + offset));
    offset += removed != 0 ? removed : kSmallestMapping;
  }
}

void UseBackend(Backend backend) {
  if (current_backend.load(std::memory_order_relaxed) == backend) [[likely]] {
    return;
  }
  current_backend = backend;
  const auto record = [](std::string_view name, std::string_view unseen) {
    shim::RecordFact(format::kBackendFact, name);
    if (!unseen.empty()) shim::RecordProblem(Severity::kUnseen, unseen);
  };
  if (backend == Backend::kAsync) {
    record(format::kAsyncBackend,
           "With the cudaMallocAsync backend, the layout of the driver's pool cannot be seen, nor an OOM that "
           "set_per_process_memory_fraction causes. Reserved bytes are the size of that pool.");
  } else if (backend == Backend::kUncached) {
    record(format::kUncachedBackend,
           "PyTorch's CUDA cache is switched off: tensors were traced at cudaMalloc, and are not part of the reserved "
           "bytes.");
  } else if (backend == Backend::kPluggable) {
    record(format::kPluggableBackend,
           "A pluggable CUDA allocator is in use, and its layout cannot be seen. Reserved bytes are what it took from "
           "CUDA while serving tensors; a pool that it made earlier counts as another library's.");
  } else {
    record(format::kNativeBackend, "");
  }
}

bool HasSegments() { return current_backend == Backend::kNative; }

std::uint64_t ReservedBytes(int device) { return IsCard(device) ? cards[device].reserved.load() : 0; }

bool AnyCardUsed() { return any_card_used; }

void UpdateCard(int device) {
  if (!IsCard(device)) return;
  Card& card = cards[device];
  if (!card.identified.load(std::memory_order_relaxed) && !card.identified.exchange(true)) [[unlikely]] {
    const shim::KeepErrno keep;
    const driver::Identity identity = driver::Identify(device);
    shim::RecordDevice(device, identity.uuid.view(), identity.name.view(), identity.capacity);
    any_card_used = true;
    cupti::RecordGap();
  }
  if (card.changed.load(std::memory_order_relaxed)) [[unlikely]] {
    const shim::KeepErrno keep;
    SampleMemory(device);
  }
}

void UpdatePool(int device) {
  if (!IsCard(device)) return;
  const shim::KeepErrno keep;
  const auto bytes = driver::PoolBytes(device);
  if (!bytes || cards[device].pool.exchange(*bytes) == *bytes) return;
  const void* address = Pointer(device + 1);
  Remove(address);
  Add(Owner::kSegment, device, address, *bytes, 0);
}

}  // namespace memtrace::cuda
