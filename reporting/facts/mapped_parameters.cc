#include "reporting/facts/mapped_parameters.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace memtrace {

void MappedParameters::Retire(std::uint32_t index) {
  auto entry = live_.extract(index);
  if (!entry) return;
  constexpr std::size_t kMaxFreed = 1 << 14;
  if (freed_.size() >= kMaxFreed) {
    std::erase_if(freed_, [&](const Mapping& old) {
      const std::int64_t peak = state_.level(old.device, format::Gauge::kTensors).seen_at.tick;
      return peak < old.born_tick || old.freed_tick <= peak;
    });
    if (freed_.size() > kMaxFreed / 2) freed_.resize(kMaxFreed / 2);
  }
  freed_.emplace_back(std::move(entry.mapped())).freed_tick = state_.now.tick;
}

void MappedParameters::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks) return;
  while (!live_.empty()) Retire(live_.begin()->first);
  // Only a mapped file's ranges are told again.
  state_.ForEachLive([&](const Block& block) {
    if (block.kind == format::Kind::kBorrowed && block.parameter()) OnParameter(block, 0, block.size);
  });
}

void MappedParameters::OnParameter(const Block& block, std::int64_t offset, std::int64_t size) {
  if (block.gauge() != format::Gauge::kBorrowed || offset < 0 || offset > block.size || size <= 0) return;
  Mapping& mapping = live_[block.index];

  mapping.device = int{block.device};
  mapping.born_tick = block.born.tick;
  mapping.ranges[offset] = std::max(mapping.ranges[offset], offset + std::min(size, block.size - offset));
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
