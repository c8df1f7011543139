#include "reporting/html/survey.h"

#include <algorithm>

namespace memtrace {
namespace {

using format::Gauge;

// Why a stretch of an Envelope is pinned.
constexpr std::uint8_t kEvent = 1;
constexpr std::uint8_t kOpening = 2;
constexpr std::uint8_t kGap = 4;
constexpr std::uint8_t kOom = 8;

// A search for a batch size can fail without end. Past this many, only those that the report lists get a moment.
constexpr std::int64_t kMostOoms = 100;

bool IsListed(const ProcessReport& process, const OomEvent& oom) {
  return std::any_of(process.ooms.begin(), process.ooms.end(), [&](const Oom& o) { return o.ordinal == oom.ordinal; });
}

}  // namespace

Survey::Survey(const ProcessState& state, const ProcessReport& process, const Allowance& allowance)
    : state_(state), process_(process), rss_(allowance.stretches), most_regions_(4 * allowance.stretches) {
  for (const DeviceUsage& usage : process.devices) {
    devices_.emplace(usage.device, Device{Envelope(allowance.stretches), Envelope(allowance.stretches)});
  }
  // Openings take ticks too, and a running process has gone on since the report.
  const std::int64_t end = process.events - process.dropped_events;
  const std::int64_t slack = allowance.events / 16;
  if (end <= allowance.events) {
    windows_.push_back({0, end + slack});
    return;
  }

  std::int64_t events = allowance.events;
  if (allowance.wanted) {
    wanted_ = allowance.wanted;
    wanted_events_ = events * 3 / 4;
    events -= wanted_events_;
  }
  std::vector<std::int64_t> ticks;
  for (const DeviceUsage& usage : process.devices) {
    if (usage.peak.bytes > 0) ticks.push_back(usage.peak.tick);
  }
  for (const Oom& oom : process.ooms) {
    if (oom.live && (&oom == &process.ooms.front() || &oom == &process.ooms.back())) ticks.push_back(oom.live->tick);
  }
  const std::int64_t width = events / (static_cast<std::int64_t>(ticks.size()) + 2);
  windows_ = {{0, width}, {end - width, end + slack}};
  for (const std::int64_t tick : ticks) windows_.push_back({tick - width / 2, tick + width / 2});
}

bool Survey::KeepsEvent() {
  const Instant now = state_.now;
  if (wanted_ && now.time >= wanted_->from && now.time <= wanted_->to && wanted_events_-- > 0) return true;
  return std::any_of(windows_.begin(), windows_.end(),
                     [&](const Window& window) { return now.tick >= window.first && now.tick <= window.last; });
}

void Survey::OnChange(const Block& block) {
  const auto device = devices_.find(block.device);
  if (device == devices_.end()) return;
  const std::int64_t level = state_.level(block.device, block.gauge()).live;
  if (block.gauge() == Gauge::kReserved) device->second.reserved.Add(state_.now, level);
  if (!block.is_tensor()) return;
  if (KeepsEvent()) {
    device->second.tensors.Pin(state_.now, level, kEvent);
  } else {
    device->second.tensors.Add(state_.now, level);
  }
}

void Survey::OnOpening(const Opening& opening) {
  if (!opening.reloaded) return;
  for (const EarlierMemory& missed : opening.missed_memory) AddRss({missed.time, state_.now.tick - 1}, missed.sample);
  for (auto& [id, device] : devices_) {
    const std::vector<Envelope::Stretch>& stretches = device.tensors.stretches();
    const std::int64_t level = state_.level(id, Gauge::kTensors).live;
    if (stretches.empty() && level == 0) continue;
    if (opening.gap != nullptr && !stretches.empty()) {
      const Nanos begin = std::max(opening.gap->begin, stretches.back().last.time);
      device.tensors.Pin({begin, state_.now.tick - 1}, stretches.back().level, kGap);
    }
    device.tensors.Pin(state_.now, level, kOpening);
    const std::int64_t reserved = state_.level(id, Gauge::kReserved).live;
    if (reserved > 0 || !device.reserved.stretches().empty()) device.reserved.Add(state_.now, reserved);
  }
}

void Survey::OnOom(const OomEvent& oom) {
  const auto device = devices_.find(oom.device);
  if (device == devices_.end() || oom.in_gap) return;
  if (++device->second.ooms > kMostOoms && !IsListed(process_, oom)) return;
  device->second.tensors.Pin(state_.now, state_.level(oom.device, Gauge::kTensors).live,
                             KeepsEvent() ? kOom | kEvent : kOom);
}

void Survey::AddRss(Instant at, const MemorySample& sample) {
  if (sample.anon < 0) return;
  rss_.Add(at, sample.anon + std::max<std::int64_t>(sample.file, 0) + std::max<std::int64_t>(sample.shared, 0));
}

void Survey::AddRegion(const Region& region, std::size_t depth) {
  if (region.name.empty() || state_.now.time - region.begin < shortest_region_) return;
  regions_.push_back({{region.begin, state_.now.time}, region.name, depth});
  while (regions_.size() > most_regions_) {
    shortest_region_ += shortest_region_ / 4 + 1;
    std::erase_if(regions_, [&](const NamedSpan& span) { return span.to - span.from < shortest_region_; });
  }
}

void Survey::OnRegionEnd(const Region& region) {
  const auto encloses = [&](const Region& open) { return open.id < region.id && !open.name.empty(); };
  AddRegion(region, std::count_if(state_.open_regions.begin(), state_.open_regions.end(), encloses));
}

void Survey::OnEnd() {
  for (const Region& region : state_.open_regions) OnRegionEnd(region);
}

std::vector<Moment> Survey::MomentsOf(int device) const {
  const Envelope& envelope = devices_.at(device).tensors;
  const std::vector<Envelope::Stretch>& stretches = envelope.stretches();
  std::vector<Moment> moments;
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    const Envelope::Stretch& stretch = stretches[i];
    Moment moment{stretch.first, stretch.high_at, stretch.high, Moment::Kind::kHighest, (stretch.pin & kOom) != 0};
    if ((stretch.pin & kEvent) != 0) moment.kind = Moment::Kind::kExact;
    if (stretch.pin == kGap) {
      moment.kind = Moment::Kind::kGap;
      if (stretches[i - 1].pin == kOpening) moments.pop_back();  // a file that is only an opening needs one moment
    }
    moments.push_back(moment);
    if (envelope.Rests(stretch, i + 1 < stretches.size() ? stretches[i + 1].first : INT64_MAX)) {
      moments.push_back({stretch.last.time, stretch.last, stretch.level});
    }
  }
  return moments;
}

}  // namespace memtrace
