#include "reporting/render/html/moment_chooser.h"

#include <algorithm>

namespace memtrace {
namespace {

using format::Gauge;

// Why a stretch of an Envelope is pinned.
constexpr std::uint8_t kEvent = 1;
constexpr std::uint8_t kPreamble = 2;
constexpr std::uint8_t kGap = 4;
constexpr std::uint8_t kOom = 8;
constexpr std::uint8_t kRepeats = 16;

// A search for a batch size can fail without end. Past this many, only those that the report lists get a moment.
constexpr std::int64_t kMostOoms = 100;

bool IsListed(const ProcessReport& process, const OomEvent& oom) {
  return std::any_of(process.ooms.begin(), process.ooms.end(), [&](const Oom& o) { return o.ordinal == oom.ordinal; });
}

}  // namespace

MomentChooser::MomentChooser(const History& history, const ProcessReport& process, const Allowance& allowance)
    : HistoryVisitor(history), process_(process), rss_(allowance.stretches), most_regions_(4 * allowance.stretches) {
  for (const DeviceUsage& usage : process.devices) {
    devices_.emplace(usage.device, Device{Envelope(allowance.stretches), Envelope(allowance.stretches)});
  }
  // Preambles take ticks too.
  const std::int64_t end = process.played_events;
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
    if (usage.at) ticks.push_back(usage.at->live.tick);
  }
  for (const Oom& oom : process.ooms) {
    if (oom.live && (&oom == &process.ooms.front() || &oom == &process.ooms.back())) ticks.push_back(oom.live->tick);
  }
  const std::int64_t width = events / (static_cast<std::int64_t>(ticks.size()) + 2);
  windows_ = {{0, width}, {end - width, end + slack}};
  for (const std::int64_t tick : ticks) windows_.push_back({tick - width / 2, tick + width / 2});
}

bool MomentChooser::KeepsEvent() {
  const Nanos time = now().time;
  if (wanted_ && time >= wanted_->from && time <= wanted_->to && wanted_events_-- > 0) return true;
  return std::any_of(windows_.begin(), windows_.end(),
                     [&](const Window& window) { return now().tick >= window.first && now().tick <= window.last; });
}

void MomentChooser::OnChanged(const Block& block) {
  const auto device = devices_.find(block.device);
  if (device == devices_.end()) return;
  const std::int64_t level = live(block.device, block.gauge());
  if (block.gauge() == Gauge::kReserved) device->second.reserved.Add(now(), level);
  if (!block.is_tensor()) return;
  if (KeepsEvent()) {
    device->second.tensors.Pin(now(), level, kEvent);
  } else {
    device->second.tensors.Add(now(), level);
  }
}

void MomentChooser::OnPreamble(bool replaces_blocks, std::optional<Unplayed> unplayed) {
  if (!replaces_blocks) return;
  for (auto& [id, device] : devices_) {
    const std::vector<Envelope::Stretch>& stretches = device.tensors.stretches();
    const std::int64_t level = live(id, Gauge::kTensors);
    if (stretches.empty() && level == 0) continue;
    if (unplayed && !stretches.empty()) {
      const Nanos begin = std::max(unplayed->begin, stretches.back().last.time);
      device.tensors.Pin({begin, now().tick - 1}, stretches.back().level, unplayed->repeats ? kRepeats : kGap);
    }
    device.tensors.Pin(now(), level, kPreamble);
    const std::int64_t reserved = live(id, Gauge::kReserved);
    if (reserved > 0 || !device.reserved.stretches().empty()) device.reserved.Add(now(), reserved);
  }
}

void MomentChooser::OnOom(const OomEvent& oom) {
  const auto device = devices_.find(oom.device);
  if (device == devices_.end() || oom.in_gap) return;
  if (++device->second.ooms > kMostOoms && !IsListed(process_, oom)) return;
  device->second.tensors.Pin(now(), live(oom.device, Gauge::kTensors), KeepsEvent() ? kOom | kEvent : kOom);
}

void MomentChooser::AddRegion(const Region& region, std::size_t depth) {
  if (region.name.empty() || now().time - region.begin < shortest_region_) return;
  regions_.push_back({{region.begin, now().time}, region.name, depth});
  while (regions_.size() > most_regions_) {
    shortest_region_ += shortest_region_ / 4 + 1;
    std::erase_if(regions_, [&](const NamedSpan& span) { return span.to - span.from < shortest_region_; });
  }
}

void MomentChooser::OnRegionEnd(const Region& region) {
  const auto encloses = [&](const Region& open) { return open.id < region.id && !open.name.empty(); };
  AddRegion(region, std::count_if(open_regions().begin(), open_regions().end(), encloses));
}

void MomentChooser::OnFinish() {
  for (const Region& region : open_regions()) OnRegionEnd(region);
}

std::vector<Moment> MomentChooser::MomentsOf(int device) const {
  const Envelope& envelope = devices_.at(device).tensors;
  const std::vector<Envelope::Stretch>& stretches = envelope.stretches();
  std::vector<Moment> moments;
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    const Envelope::Stretch& stretch = stretches[i];
    Moment moment{stretch.first, stretch.high_at, stretch.high, Moment::Kind::kHighest, (stretch.pin & kOom) != 0};
    if ((stretch.pin & kEvent) != 0) moment.kind = Moment::Kind::kExact;
    if (stretch.pin == kRepeats) moment.kind = Moment::Kind::kRepeats;
    if (stretch.pin == kGap) {
      moment.kind = Moment::Kind::kGap;
      if (stretches[i - 1].pin == kPreamble) moments.pop_back();  // a file that is only a preamble needs one moment
    }
    moments.push_back(moment);
    if (envelope.Rests(stretch, i + 1 < stretches.size() ? stretches[i + 1].first : INT64_MAX)) {
      moments.push_back({stretch.last.time, stretch.last, stretch.level});
    }
  }
  return moments;
}

}  // namespace memtrace
