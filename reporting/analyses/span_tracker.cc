#include "reporting/analyses/span_tracker.h"

#include <algorithm>
#include <tuple>

namespace memtrace {
namespace {

using format::Gauge;

// An opening's blocks all have its tick, so only their times tell whether the span made them.
bool Owns(const Span& span, const Block& block) {
  return block.born.tick > span.since_tick || (span.reloaded && block.born.time >= span.region.begin);
}

void Count(SpanDevice& usage, const Block& block, std::int64_t sign) {
  usage.own_live_bytes += sign * block.size;
  usage.at_peak.Add(block.context, sign * block.size, sign * block.count);
  usage.at_own_peak.Add(block.context, sign * block.size, sign * block.count);
}

}  // namespace

void PeakTally::Add(ContextId context, std::int64_t bytes, std::int64_t count) {
  Entry& entry = entries_[context];
  entry.live.context = context;
  if (entry.peak != peaks_) {
    entry.at_peak = entry.live;
    entry.peak = peaks_;
  }
  entry.live.bytes += bytes;
  entry.live.count += count;
}

void PeakTally::ClearLive() {
  for (auto& [context, entry] : entries_) {
    if (entry.peak != peaks_) entry.at_peak = entry.live;
    entry.peak = peaks_;
    entry.live = {context};
  }
}

void PeakTally::Offer(std::int64_t level, Nanos time) {
  if (level <= level_) return;
  level_ = level;
  time_ = time;
  ++peaks_;
}

std::vector<PeakTally::Share> PeakTally::AtPeak() const {
  std::vector<Share> shares;
  for (const auto& [context, entry] : entries_) {
    const Share& share = entry.peak == peaks_ ? entry.at_peak : entry.live;
    if (share.bytes > 0) shares.push_back(share);
  }
  return shares;
}

Holding HoldShares(const std::vector<PeakTally::Share>& shares, std::int64_t bytes, Sites& sites) {
  absl::flat_hash_map<const Site*, PeakTally::Share> by_site;
  std::int64_t known = 0;
  for (const PeakTally::Share& share : shares) {
    PeakTally::Share& sum = by_site[&sites.Of(share.context)];
    sum.bytes += share.bytes;
    sum.count += share.count;
    known += share.bytes;
  }
  if (known > bytes) {  // After a gap, blocks that an opening summed can be taken for the span's own by mistake.
    by_site.clear();
    known = 0;
  }
  Holding holding;
  holding.bytes = bytes;
  holding.sites_exact = known == bytes;
  holding.categories[static_cast<std::size_t>(Category::kOther)] = bytes;
  for (const auto& [site, sum] : by_site) holding.sites.push_back({*site, sum.bytes, sum.count});
  if (known < bytes) holding.sites.push_back({Site::Unknown(), bytes - known});
  std::sort(holding.sites.begin(), holding.sites.end(), [](const SiteUsage& a, const SiteUsage& b) {
    return std::tie(b.bytes, a.site.file, a.site.line, a.site.id) <
           std::tie(a.bytes, b.site.file, b.site.line, b.site.id);
  });
  return holding;
}

void SpanTracker::OnOpening(const Opening& opening) {
  if (!opening.reloaded) return;
  std::erase_if(open_, [&](const auto& entry) {
    const bool ended_in_gap = std::none_of(state_.open_regions.begin(), state_.open_regions.end(),
                                           [&](const Region& region) { return region.id == entry.first; });
    if (ended_in_gap) OnSpan(entry.second);
    return ended_in_gap;
  });
  for (const Region& region : state_.open_regions) Reload(Open(region));
}

void SpanTracker::OnAlloc(const Block& block) {
  if (open_.empty() || !block.CountsIn(Gauge::kGated)) return;
  for (auto& [number, span] : open_) {
    SpanDevice& usage = span.devices[block.device];
    Count(usage, block, 1);
    Offer(usage, block.device);
  }
}

void SpanTracker::OnFree(const Block& block) {
  if (open_.empty() || !block.CountsIn(Gauge::kGated)) return;
  for (auto& [number, span] : open_) {
    if (Owns(span, block)) Count(span.devices[block.device], block, -1);
  }
}

void SpanTracker::OnRegionBegin(const Region& region) {
  Span& span = Open(region);
  for (const int device : state_.Devices()) {
    SpanDevice& usage = span.devices[device];
    usage.start_bytes = state_.level(device, Gauge::kGated).live;
    Offer(usage, device);
  }
}

void SpanTracker::OnRegionPeak(const Region& region, int device, std::int64_t start, std::int64_t peak,
                               std::int64_t own) {
  SpanDevice& usage = Open(region).devices[device];
  usage.start_bytes = start;
  usage.peak_bytes = peak;
  if (own >= 0) usage.own_peak_bytes = own;
}

void SpanTracker::OnRegionEnd(const Region& region) {
  OnSpan(Open(region));
  open_.erase(region.id);
}

void SpanTracker::OnEnd() {
  for (const auto& [number, span] : open_) OnSpan(span);
  open_.clear();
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
  span.reloaded = true;
  for (auto& [device, usage] : span.devices) {
    usage.own_live_bytes = 0;
    usage.at_peak.ClearLive();
    usage.at_own_peak.ClearLive();
  }
  state_.ForEachLive([&](const Block& block) {
    if (block.CountsIn(Gauge::kGated) && Owns(span, block)) Count(span.devices[block.device], block, 1);
  });
  for (auto& [device, usage] : span.devices) Offer(usage, device);
}

void SpanTracker::Offer(SpanDevice& usage, int device) const {
  usage.at_peak.Offer(state_.level(device, Gauge::kGated).live, state_.now.time);
  usage.at_own_peak.Offer(usage.own_live_bytes, state_.now.time);
  usage.peak_bytes = usage.at_peak.level();
  usage.own_peak_bytes = usage.at_own_peak.level();
}

}  // namespace memtrace
