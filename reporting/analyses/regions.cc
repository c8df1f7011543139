#include "reporting/analyses/regions.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "reporting/analyses/span_tracker.h"

namespace memtrace {
namespace {

// Stable, so that equal peaks stay in the order of their names.
void SortHighestFirst(std::vector<RegionUsage>& regions) {
  std::stable_sort(regions.begin(), regions.end(),
                   [](const RegionUsage& a, const RegionUsage& b) { return a.own_peak.bytes > b.own_peak.bytes; });
}

class RegionAnalysis final : public SpanTracker {
 public:
  using SpanTracker::SpanTracker;

  void Finish(const Results& results, ProcessReport& process) override {
    for (const auto& [name, spans] : by_name_) {
      for (const auto& [device, highest] : spans.devices) {
        if (device != format::kCpuDevice && highest.peak_bytes == 0) continue;
        Holding own_peak = HoldShares(highest.shares, highest.own_peak_bytes, results.sites);
        own_peak.time = highest.time;
        process.regions.push_back(
            {name, DeviceName(device), spans.count, highest.start_bytes, highest.peak_bytes, std::move(own_peak)});
      }
    }
    SortHighestFirst(process.regions);
  }

 private:
  struct Highest {
    std::int64_t start_bytes = 0;
    std::int64_t peak_bytes = 0;
    std::int64_t own_peak_bytes = 0;
    std::int64_t replayed_bytes = 0;  // what `shares` sum to
    Nanos time = 0;
    std::vector<PeakTally::Share> shares;
  };
  struct Spans {
    std::int64_t count = 0;
    std::map<int, Highest> devices;
  };

  void OnSpan(const Span& span) override {
    if (span.region.name.empty()) return;
    Spans& spans = by_name_[span.region.name];
    ++spans.count;
    for (const auto& [device, usage] : span.devices) {
      Highest& highest = spans.devices[device];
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
        highest.shares = usage.at_own_peak.AtPeak();
      }
    }
  }

  std::map<std::string, Spans> by_name_;
};

}  // namespace

std::unique_ptr<Analysis> MakeRegionAnalysis(const ProcessState& state) {
  return std::make_unique<RegionAnalysis>(state);
}

void MergeRegions(Report& report) {
  std::map<std::pair<std::string, std::string>, RegionUsage> merged;
  std::map<std::string, std::int64_t> spans;
  bool dropped = false;
  for (const ProcessReport& process : report.processes) {
    for (const RegionUsage& region : process.regions) {
      dropped = dropped || process.dropped_events > 0;
      if (region.device == DeviceName(format::kCpuDevice)) spans[region.name] += region.spans;
      RegionUsage& highest = merged.try_emplace({region.name, region.device}, region).first->second;
      if (region.peak_bytes > highest.peak_bytes) {
        highest.start_bytes = region.start_bytes;
        highest.peak_bytes = region.peak_bytes;
      }
      if (region.own_peak.bytes > highest.own_peak.bytes) highest.own_peak = region.own_peak;
    }
  }
  for (auto& [key, region] : merged) {
    region.spans = spans[region.name];
    report.regions.push_back(std::move(region));
  }
  SortHighestFirst(report.regions);
  if (dropped) {
    report.notes.emplace_back(
        "Regions' counts and peaks are lower bounds: they leave out spans whose detail the size cap dropped.");
  }
}

}  // namespace memtrace
