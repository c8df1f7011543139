#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "reporting/analyses/run_analyses.h"

namespace memtrace {

void MergeRegions(Report& report) {
  std::map<std::pair<std::string, std::string>, RegionUsage> merged;
  std::map<std::string, std::int64_t> spans;
  for (const ProcessReport& process : report.processes) {
    for (const RegionUsage& region : process.regions) {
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
}

}  // namespace memtrace
