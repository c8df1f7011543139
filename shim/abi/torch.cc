#include "shim/abi/torch.h"

#include <algorithm>
#include <atomic>

namespace memtrace::shim::torch {

constinit std::atomic<std::size_t> internal::base_size{0};
constinit std::atomic<std::size_t> internal::sizes_offset{0};

namespace {

using internal::base_size;
using internal::sizes_offset;

// Each attempt costs several system calls.
constexpr int kMostAttempts = 100;

constinit std::atomic<int> attempts{0};
void (*on_unknown_layout)() = nullptr;

bool IsStorageImpl(std::uintptr_t object) {
  const std::uintptr_t virtual_table = ReadWordIfMapped(object).value_or(0);
  const std::uintptr_t type = ReadWordIfMapped(virtual_table - sizeof(void*)).value_or(0);
  const std::uintptr_t name = ReadWordIfMapped(type + sizeof(void*)).value_or(0);
  return ReadWordIfMapped(name) && TypeNameOf(reinterpret_cast<const void*>(virtual_table)) == "N3c1011StorageImplE";
}

std::span<const std::int64_t> SizesAt(const char* member) {
  const auto rank = Load<std::size_t>(member);
  const char* sizes = member + sizeof rank;
  return {rank <= kInlineRank ? reinterpret_cast<const std::int64_t*>(sizes) : Load<const std::int64_t*>(sizes), rank};
}

}  // namespace

// Finds the offset at which this tensor points to a StorageImpl. One without a storage does not count as an attempt.
std::size_t internal::LearnBaseSize(const void* tensor_impl) {
  if (attempts.load(std::memory_order_relaxed) >= kMostAttempts) return 0;
  for (const std::size_t size : kBaseSizes) {
    if (IsStorageImpl(Load<std::uintptr_t>(tensor_impl, size))) return base_size = size;
    if (Load<std::uintptr_t>(tensor_impl, size) == 0) return 0;
  }
  if (++attempts == kMostAttempts && on_unknown_layout != nullptr) on_unknown_layout();
  return 0;
}

void OnUnknownLayout(void (*listener)()) { on_unknown_layout = listener; }

std::size_t BaseSize(const void* tensor_impl) {
  const std::size_t known = base_size.load(std::memory_order_relaxed);
  return known != 0 || tensor_impl == nullptr ? known : internal::LearnBaseSize(tensor_impl);
}

void internal::LearnSizesOffset(const void* tensor_impl, std::span<const std::int64_t> sizes) {
  if (sizes.empty() || sizes.size() > kInlineRank) return;
  const std::size_t base = BaseSize(tensor_impl);
  for (const std::size_t offset : kSizesOffsets) {
    const char* member = static_cast<const char*>(tensor_impl) + base + offset;
    if (base != 0 && Load<std::size_t>(member) == sizes.size() && std::ranges::equal(SizesAt(member), sizes)) {
      sizes_offset = base + offset;
    }
  }
}

format::Shape ShapeOf(const void* tensor_impl) {
  const std::size_t offset = sizes_offset.load(std::memory_order_relaxed);
  if (offset == 0) return {};
  const char* member = static_cast<const char*>(tensor_impl) + offset;
  return {DtypeNumber(Load<std::uint16_t>(member, kDtypeAfterSizes)), SizesAt(member)};
}

const std::uint32_t* VersionOf(const void* tensor_impl) {
  const std::size_t base = BaseSize(tensor_impl);
  const char* counter = base != 0 ? Load<const char*>(tensor_impl, base + kVersionCounter) : nullptr;
  return counter != nullptr ? reinterpret_cast<const std::uint32_t*>(counter + base) : nullptr;
}

}  // namespace memtrace::shim::torch
