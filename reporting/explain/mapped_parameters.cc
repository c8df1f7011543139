#include "reporting/explain/mapped_parameters.h"

#include <algorithm>
#include <utility>

namespace memtrace {

void MappedParameters::Retire(Mapping mapping) {
  constexpr std::size_t kMaxFreed = 1 << 14;
  if (freed_.size() >= kMaxFreed) {
    std::erase_if(freed_, [&](const Mapping& old) {
      const std::int64_t peak = state_.level(old.device, format::Gauge::kTensors).seen_at.tick;
      return peak < old.born_tick || old.freed_tick <= peak;
    });
    if (freed_.size() > kMaxFreed / 2) freed_.resize(kMaxFreed / 2);
  }
  mapping.freed_tick = state_.now.tick;
  freed_.push_back(std::move(mapping));
}

void MappedParameters::OnOpening(const Opening& opening) {
  if (!opening.reloaded) return;
  for (auto entry = live_.begin(); entry != live_.end();) {
    if (entry->second.born_tick == state_.now.tick) {
      ++entry;
    } else {
      Retire(std::move(entry->second));
      entry = live_.erase(entry);
    }
  }
  // Only a mapped file's ranges are told again.
  state_.ForEachLive([&](const Block& block) {
    if (block.kind == format::Kind::kBorrowed && block.parameter()) OnParameter(block, 0, block.size);
  });
}

void MappedParameters::OnParameter(const Block& block, std::int64_t offset, std::int64_t size) {
  if (block.gauge() != format::Gauge::kBorrowed || offset < 0 || offset > block.size || size <= 0) return;
  Mapping& mapping = live_[block.index];
  if (!mapping.ranges.empty() && mapping.born_tick != block.born.tick) Retire(std::exchange(mapping, {}));
  mapping.device = int{block.device};
  mapping.born_tick = block.born.tick;
  mapping.ranges[offset] = std::max(mapping.ranges[offset], offset + std::min(size, block.size - offset));
}

void MappedParameters::OnFree(const Block& block) {
  if (block.gauge() != format::Gauge::kBorrowed || block.grouped) return;
  if (auto entry = live_.extract(block.index)) Retire(std::move(entry.mapped()));
}

std::int64_t MappedParameters::BytesAt(int device, Instant at) const {
  std::int64_t bytes = 0;
  const auto add = [&](const Mapping& mapping) {
    if (mapping.device != device || mapping.born_tick > at.tick) return;
    if (mapping.freed_tick != 0 && mapping.freed_tick <= at.tick) return;
    std::int64_t covered = 0;
    for (const auto& [offset, end] : mapping.ranges) {
      bytes += std::max<std::int64_t>(end - std::max(offset, covered), 0);
      covered = std::max(covered, end);
    }
  };
  for (const auto& [index, mapping] : live_) add(mapping);
  for (const Mapping& mapping : freed_) add(mapping);
  return bytes;
}

}  // namespace memtrace
