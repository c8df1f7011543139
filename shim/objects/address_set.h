#pragma once

#include <array>
#include <cstdint>

#include "shim/base/flat_map.h"

namespace memtrace::shim {

// A set of objects, as one bit for every 16 bytes of the regions that they lie in. Python packs its objects closely, so
// this is far smaller than a hash table of them, and stays in the cache.
class AddressSet {
 public:
  bool Has(const void* object) {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    const std::uint32_t* place = places_.Find(RegionOf(address));
    return place != nullptr && (WordOf(*place, address) & BitOf(address)) != 0;
  }

  // False when there is no memory.
  bool Add(const void* object) {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    const std::uint32_t* place = places_.Find(RegionOf(address));
    if (place == nullptr && regions_.Resize(regions_.size() + 1)) {
      place = places_.Insert(RegionOf(address), static_cast<std::uint32_t>(regions_.size() - 1));
    }
    if (place != nullptr) WordOf(*place, address) |= BitOf(address);
    return place != nullptr;
  }

 private:
  static constexpr std::size_t kGrain = 16;  // no object is smaller
  static constexpr std::size_t kWords = 128;
  static constexpr std::size_t kWordBytes = 64 * kGrain;

  static std::uint64_t RegionOf(std::uintptr_t address) { return (address / (kWords * kWordBytes)) + 1; }
  static std::uint64_t BitOf(std::uintptr_t address) { return std::uint64_t{1} << (address / kGrain % 64); }
  std::uint64_t& WordOf(std::uint32_t place, std::uintptr_t address) {
    return regions_[place][address / kWordBytes % kWords];
  }

  FlatMap<std::uint64_t, std::uint32_t> places_;
  PageVector<std::array<std::uint64_t, kWords>> regions_;
};

}  // namespace memtrace::shim
