// The account of the blocks that are live. It stays exact whether or not rows can be written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "format/description.h"
#include "format/trace_format.h"
#include "shim/base/digest.h"
#include "shim/base/pages.h"

namespace memtrace::shim {

inline constexpr std::size_t kDeviceCount = format::kMaxCudaDevices + 1;

// Tables by device have the CPU first.
constexpr std::size_t DeviceIndex(int device) { return static_cast<std::size_t>(device - format::kCpuDevice); }
constexpr int DeviceAt(std::size_t index) { return static_cast<int>(index) + format::kCpuDevice; }

struct Block {
  std::uintptr_t address;  // 0: the slot is free
  std::uint64_t size;
  std::uint64_t birth;
  std::uint32_t next;  // slot + 1 of the next block in the bucket, or of the next free slot
  std::uint32_t context;
  std::uint32_t thread;
  std::uint32_t saved_at;
  // Its group in the newest preamble, or 0 if it is listed there or came later. A block that was made in the packed
  // file that is being written has the count of its context's earlier blocks here instead.
  std::uint32_t group;
  format::Kind kind;
  std::int8_t device;
  std::uint8_t marks;
  format::Description description{};
};

struct Totals {
  std::uint64_t live;
  std::uint64_t peak;
  std::uint64_t allocations;
  std::uint64_t allocated_bytes;
  std::uint64_t peak_time;
};

// The live blocks, and exact totals for each device and gauge. Takes 72 bytes a block and 4 to 8 for its bucket.
// Not thread-safe.
class Ledger {
 public:
  // The block with this address among the kinds that `gauge` counts, or null. Valid until the next Add.
  Block* Find(format::Gauge gauge, std::uintptr_t address) {
    if (buckets_.empty()) return nullptr;
    for (std::uint32_t link = BucketOf(address); link != 0; link = blocks_[link - 1].next) {
      Block& block = blocks_[link - 1];
      if (block.address == address && format::GaugeOf(block.kind) == gauge) return &block;
    }
    return nullptr;
  }

  // Starts loading what a Find or an Add of this address will need.
  void Prefetch(std::uintptr_t address) {
    if (buckets_.empty()) return;
    __builtin_prefetch(&BucketOf(address), 1);
    if (first_free_ != 0) __builtin_prefetch(&blocks_[first_free_ - 1], 1);
  }

  // Returns null when there is no memory.
  [[gnu::always_inline]] Block* Add(const Block& added) {
    if (first_free_ == 0 && !AddSlot()) [[unlikely]] {
      return nullptr;
    }
    const std::uint32_t link = first_free_;
    Block& block = blocks_[link - 1];
    first_free_ = block.next;
    block = added;
    block.next = std::exchange(BucketOf(block.address), link);
    ++count_;
    Raise(block, format::GaugeOf(block.kind));
    if (format::IsOwnTensor(block.kind)) Raise(block, format::Gauge::kOwnTensors);
    return &block;
  }

  void Remove(Block& block) {
    TotalsOf(block.device, format::GaugeOf(block.kind)).live -= block.size;
    if (format::IsOwnTensor(block.kind)) TotalsOf(block.device, format::Gauge::kOwnTensors).live -= block.size;
    const std::uint32_t own_link = SlotOf(block) + 1;
    std::uint32_t* link = &BucketOf(block.address);
    while (*link != own_link) link = &blocks_[*link - 1].next;
    *link = std::exchange(block.next, first_free_);
    first_free_ = own_link;
    block.address = 0;
    --count_;
  }

  std::uint32_t SlotOf(const Block& block) const { return static_cast<std::uint32_t>(&block - blocks_.begin()); }
  std::size_t count() const { return count_; }
  std::size_t slots() const { return blocks_.size(); }

  Totals& TotalsOf(int device, format::Gauge gauge) {
    return totals_[DeviceIndex(device)][static_cast<std::size_t>(gauge)];
  }

  template <typename Visit>
  void ForEachBlock(Visit visit) {
    for (Block& block : blocks_) {
      if (block.address != 0) visit(block);
    }
  }

  // Visits each (device, gauge, totals) that has had a block.
  template <typename Visit>
  void ForEachGauge(Visit visit) const {
    for (std::size_t device = 0; device < kDeviceCount; ++device) {
      for (std::size_t gauge = 0; gauge < format::kGaugeCount; ++gauge) {
        const Totals& totals = totals_[device][gauge];
        if (totals.allocations != 0) visit(DeviceAt(device), static_cast<format::Gauge>(gauge), totals);
      }
    }
  }

 private:
  std::uint32_t& BucketOf(std::uintptr_t address) { return buckets_[Mix(address) & (buckets_.size() - 1)]; }

  void Raise(const Block& block, format::Gauge gauge) {
    Totals& totals = TotalsOf(block.device, gauge);
    totals.live += block.size;
    ++totals.allocations;
    totals.allocated_bytes += block.size;
    if (totals.live > totals.peak) {
      totals.peak = totals.live;
      totals.peak_time = block.birth;
    }
  }

  bool AddSlot();

  PageVector<Block> blocks_;
  PageVector<std::uint32_t> buckets_;
  std::uint32_t first_free_ = 0;
  std::size_t count_ = 0;
  std::array<std::array<Totals, format::kGaugeCount>, kDeviceCount> totals_{};
};

}  // namespace memtrace::shim
