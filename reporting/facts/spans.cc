#include "reporting/facts/spans.h"

#include <algorithm>
#include <optional>

#include "reporting/replay/replay.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

using format::Gauge;

// A preamble's blocks all have its tick, so only their times tell whether the span made them.
bool Owns(const Span& span, const Block& block) {
  return block.born.tick > span.since_tick || (span.after_preamble && block.born.time >= span.region.begin);
}

void Tally(SpanDevice& usage, const Block& block, std::int64_t sign) {
  usage.own_live_bytes += sign * block.size;
  usage.at_peak.Add(block, sign);
  usage.at_own_peak.Add(block, sign);
}

// Lets no turn of a loop be passed over that holds a part of a wanted span, unless the span lasts for many turns.
class WantedSpans final : public SpanTracker {
 public:
  WantedSpans(const ProcessState& state, std::function<void(const Span&)> ended,
              const std::function<bool(const Region&)>& wanted)
      : SpanTracker(state, std::move(ended)), wanted_(wanted) {}

  void BeforeLastTurn() override { turn_.emplace(); }
  void OnRegionBegin(const Region& region) override {
    SpanTracker::OnRegionBegin(region);
    if (turn_) turn_->push_back(region);
  }

  void LimitRepeats(RepeatLimit& limit) override {
    constexpr std::int64_t kManyTurns = 16;
    std::vector<Region> next = std::exchange(turn_, std::nullopt).value_or(std::vector<Region>());
    if (next.empty()) return;
    for (const auto& [number, span] : open()) {
      if (number > next.back().id - (kManyTurns * std::ssize(next)) && wanted_(span.region)) limit.turns = 0;
    }
    for (std::int64_t turn = 0; turn < limit.turns; ++turn) {
      for (Region& region : next) region.id += std::ssize(next);
      if (std::ranges::any_of(next, wanted_)) limit.turns = turn;
    }
  }

 private:
  const std::function<bool(const Region&)>& wanted_;
  std::optional<std::vector<Region>> turn_;  // those that have begun in it
};

}  // namespace

void PeakTally::Add(const Block& block, std::int64_t sign) {
  Entry& entry = entries_[block.context];
  if (entry.peak != peaks_) {
    entry.at_peak = entry.live;
    entry.peak = peaks_;
  }
  entry.live.Add(block, sign);
}

void PeakTally::ClearLive() {
  for (auto& [context, entry] : entries_) {
    if (entry.peak != peaks_) entry.at_peak = entry.live;
    entry.peak = peaks_;
    entry.live = {};
  }
}

void PeakTally::Offer(std::int64_t level, Nanos time) {
  if (level <= level_) return;
  level_ = level;
  time_ = time;
  ++peaks_;
}

SumsByContext PeakTally::AtPeak() const {
  SumsByContext sums;
  for (const auto& [context, entry] : entries_) {
    const BlockSum& sum = entry.peak == peaks_ ? entry.at_peak : entry.live;
    if (sum.bytes > 0) sums[context] = sum;
  }
  return sums;
}

Holding HoldSpan(const SumsByContext& sums, std::int64_t bytes, Sites& sites) {
  Holding holding = SumBySite(sums, sites);
  // After a gap, blocks that a preamble summed can be taken for the span's own by mistake.
  if (holding.bytes > bytes) holding = {};
  PadHolding(holding, bytes);
  return holding;
}

void SpanTracker::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks) return;
  std::erase_if(open_, [&](const auto& entry) {
    const bool ended_in_gap = std::none_of(state_.open_regions.begin(), state_.open_regions.end(),
                                           [&](const Region& region) { return region.id == entry.first; });
    if (ended_in_gap) ended_(entry.second);
    return ended_in_gap;
  });
  for (const Region& region : state_.open_regions) Reload(Open(region));
}

void SpanTracker::Count(const Block& block, std::int64_t sign) {
  if (!block.CountsIn(Gauge::kOwnTensors)) return;
  for (auto& [number, span] : open_) {
    if (Owns(span, block)) Tally(span.devices[block.device], block, sign);
    if (sign > 0) Offer(span.devices[block.device], block.device);
  }
}

void SpanTracker::OnRegionBegin(const Region& region) {
  Span& span = Open(region);
  for (const int device : state_.Devices()) {
    SpanDevice& usage = span.devices[device];
    usage.start_bytes = state_.level(device, Gauge::kOwnTensors).live;
    Offer(usage, device);
  }
}

void SpanTracker::OnRegionPeak(const Region& region, const RegionPeak& peak) {
  SpanDevice& usage = Open(region).devices[peak.device];
  usage.start_bytes = peak.start;
  usage.peak_bytes = peak.peak;
  if (peak.own_peak >= 0) usage.own_peak_bytes = peak.own_peak;
}

void SpanTracker::OnRegionEnd(const Region& region) {
  ended_(Open(region));
  open_.erase(region.id);
}

Span& SpanTracker::Open(const Region& region) {
  const auto [entry, is_new] = open_.try_emplace(region.id);
  if (is_new) {
    entry->second.region = region;
    entry->second.since_tick = state_.now.tick;
    entry->second.devices.try_emplace(format::kCpuDevice);
  }
  return entry->second;
}

void SpanTracker::Reload(Span& span) const {
  span.since_tick = state_.now.tick;
  span.after_preamble = true;
  for (auto& [device, usage] : span.devices) {
    usage.own_live_bytes = 0;
    usage.at_peak.ClearLive();
    usage.at_own_peak.ClearLive();
  }
  state_.ForEachLive([&](const Block& block) {
    if (block.CountsIn(Gauge::kOwnTensors) && Owns(span, block)) Tally(span.devices[block.device], block, 1);
  });
  for (auto& [device, usage] : span.devices) Offer(usage, device);
}

void SpanTracker::Offer(SpanDevice& usage, int device) const {
  usage.at_peak.Offer(state_.level(device, Gauge::kOwnTensors).live, state_.now.time);
  usage.at_own_peak.Offer(usage.own_live_bytes, state_.now.time);
  usage.peak_bytes = usage.at_peak.level();
  usage.own_peak_bytes = usage.at_own_peak.level();
}

absl::StatusOr<std::vector<SpanReport>> ListSpans(const Run& run, const ReportOptions& options,
                                                  const std::function<bool(const Region&)>& wanted) {
  std::vector<SpanReport> reports;
  for (const ProcessTrace& trace : run.processes) {
    std::vector<Span> spans;
    const auto keep = [&](const Span& span) {
      if (wanted(span.region)) spans.push_back(span);
    };
    ProcessState state;
    WantedSpans tracker(state, keep, wanted);
    MEMTRACE_RETURN_IF_ERROR(Replay(trace, state, tracker).ToEnd());
    for (const auto& [number, span] : tracker.open()) keep(span);
    Sites sites(state.info, state.definitions, options.own_code, options.with_source);
    for (const Span& span : spans) {
      SpanReport& report = reports.emplace_back(SpanReport{trace.info.host, trace.info.pid, span.region});
      for (const auto& [device, usage] : span.devices) {
        const Holding own = HoldSpan(usage.at_own_peak.AtPeak(), usage.own_peak_bytes, sites);
        report.devices.push_back({DeviceName(device), usage.start_bytes, usage.peak_bytes,
                                  SumBySite(usage.at_peak.AtPeak(), sites), own,
                                  own.sites_exact && usage.at_peak.level() == usage.peak_bytes});
      }
    }
  }
  return reports;
}

void Regions::Add(const Span& span, std::map<std::string, Named>& by_name) {
  if (span.region.name.empty()) return;
  Named& spans = by_name[span.region.name];
  ++spans.count;
  for (const auto& [device, usage] : span.devices) {
    Best& highest = spans.devices[device];
    if (usage.peak_bytes > highest.peak_bytes) {
      highest.start_bytes = usage.start_bytes;
      highest.peak_bytes = usage.peak_bytes;
    }
    // Among equals, one that was replayed whole is better than one that crosses a gap.
    if (std::pair(usage.own_peak_bytes, usage.at_own_peak.level()) >
        std::pair(highest.own_peak_bytes, highest.replayed_bytes)) {
      highest.own_peak_bytes = usage.own_peak_bytes;
      highest.replayed_bytes = usage.at_own_peak.level();
      highest.time = usage.at_own_peak.time();
      highest.sums = usage.at_own_peak.AtPeak();
    }
  }
}

std::vector<RegionUsage> Regions::Highest(Sites& sites) const {
  std::map<std::string, Named> by_name = by_name_;
  for (const auto& [number, span] : open()) Add(span, by_name);
  std::vector<RegionUsage> regions;
  for (const auto& [name, spans] : by_name) {
    for (const auto& [device, highest] : spans.devices) {
      if (device != format::kCpuDevice && highest.peak_bytes == 0) continue;
      regions.push_back({name, DeviceName(device), spans.count, highest.start_bytes, highest.peak_bytes,
                         HoldSpan(highest.sums, highest.own_peak_bytes, sites)});
      regions.back().own_peak.time = highest.time;
    }
  }
  SortHighestFirst(regions);
  return regions;
}

}  // namespace memtrace
