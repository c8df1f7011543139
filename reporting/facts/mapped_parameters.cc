#include "reporting/facts/mapped_parameters.h"

#include <algorithm>
#include <iterator>

namespace memtrace {

using format::Gauge;

void MappedParameters::Retire(std::uint32_t index, std::int64_t tick) {
  auto entry = live_.extract(index);
  if (!entry) return;
  constexpr std::size_t kMaxFreed = 1 << 14;
  if (freed_.size() >= kMaxFreed) {
    std::erase_if(freed_, [&](const Mapping& old) {
      const int device = state_.context(old.context).device;
      const auto alive = [&](Instant at) { return old.since_tick <= at.tick && at.tick < old.freed_tick; };
      return !alive(state_.level(device, Gauge::kTensors).seen_at) && !alive(PeakWith(device, Gauge::kTensors).at) &&
             !alive(PeakWith(device, Gauge::kOwnTensors).at);
    });
    if (freed_.size() > kMaxFreed / 2) freed_.resize(kMaxFreed / 2);
  }
  const Mapping& mapping = entry.mapped();
  devices_[state_.context(mapping.context).device + 1].live -= mapping.bytes;
  freed_.push_back({mapping.context, mapping.since_tick, tick, mapping.bytes, {}, mapping.parameters});
}

void MappedParameters::BeforeBlocksReplaced() {
  while (!live_.empty()) Retire(live_.begin()->first, state_.now.tick + 1);
}

void MappedParameters::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks) return;
  // Only a mapped file's ranges are told again.
  state_.ForEachLive([&](const Block& block) {
    if (block.kind == format::Kind::kBorrowed && block.parameter()) OnParameter(block, 0, block.size);
  });
}

void MappedParameters::OnParameter(const Block& block, std::int64_t offset, std::int64_t size) {
  if (block.gauge() != Gauge::kBorrowed || size <= 0) return;
  Mapping& mapping = live_.try_emplace(block.index, Mapping{block.context, block.born.tick}).first->second;
  const std::int64_t first = offset;
  std::int64_t end = offset + size;
  std::int64_t added = 0;
  // Tied weights name the same bytes twice.
  for (auto next = mapping.ranges.upper_bound(end);
       next != mapping.ranges.begin() && std::prev(next)->second >= offset;) {
    const auto [from, to] = *--next;
    offset = std::min(offset, from);
    end = std::max(end, to);
    added -= to - from;
    next = mapping.ranges.erase(next);
  }
  mapping.ranges[offset] = end;
  added += end - offset;
  mapping.bytes += added;
  if (added > 0) {
    mapping.parameters.try_emplace(first, Part{block.context, block.description, Category::kParameters, 0, 1})
        .first->second.bytes += added;
  }
  Device& device = devices_[block.device + 1];
  device.live += added;
  device.most = std::max(device.most, device.live);
  if (added > 0) OfferPeak(block.device);
}

void MappedParameters::OnDescribed(const Block& block, std::int64_t offset, const format::Description& description) {
  const auto mapping = block.gauge() == Gauge::kBorrowed ? live_.find(block.index) : live_.end();
  if (mapping == live_.end()) return;
  const auto parameter = mapping->second.parameters.find(offset);
  if (parameter != mapping->second.parameters.end()) parameter->second.description = description;
}

void MappedParameters::Allocated(const Block& block) {
  const Zone zone = roles_.Of(block.context).zone;
  if (block.is_tensor() && zone != Zone::kBuild && zone != Zone::kLoad) OfferPeak(block.device);
}

void MappedParameters::OfferPeak(int ordinal) {
  Device& device = devices_[ordinal + 1];
  for (const Gauge gauge : {Gauge::kTensors, Gauge::kOwnTensors}) {
    Peak& peak = device.peaks[static_cast<std::size_t>(gauge)];
    const std::int64_t level = state_.level(ordinal, gauge).live + device.live;
    if (device.live > 0 && level > peak.bytes) peak = {level, state_.now};
  }
}

std::vector<Part> MappedParameters::At(int device, Instant at) const {
  std::vector<Part> parts;
  const auto add = [&](const Mapping& mapping) {
    if (state_.context(mapping.context).device != device || at.tick < mapping.since_tick ||
        mapping.freed_tick <= at.tick)
      return;
    for (const auto& [offset, parameter] : mapping.parameters) parts.push_back(parameter);
  };
  for (const auto& [index, mapping] : live_) add(mapping);
  for (const Mapping& mapping : freed_) add(mapping);
  return parts;
}

}  // namespace memtrace
