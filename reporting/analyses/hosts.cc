#include "reporting/analyses/hosts.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "reporting/analyses/holding.h"
#include "reporting/replay/live_blocks.h"
#include "reporting/replay/process_state.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

DeviceUsage AsHostDevice(DeviceUsage usage) {
  usage.gated_peak = {};
  usage.host_share.reset();
  usage.at_end.reset();
  usage.process_count = 1;
  return usage;
}

std::string CaveatOfEnds(const HostDevicePeak& peak, std::int64_t bytes) {
  if (peak.ends_assumed) return "approximate: processes that were stopped are taken to have ended together";
  if (peak.if_none_ended <= bytes) return "";
  return "at least: processes that were stopped may have outlived their last event, which would add up to " +
         FormatBytes(peak.if_none_ended - bytes);
}

DeviceUsage AddUpDevice(const HostDevicePeak& peak, const Report& report) {
  std::vector<const DeviceUsage*> members;
  std::vector<const Holding*> parts;
  bool bound = false;
  for (const PeakShare& share : peak.shares) {
    const DeviceUsage* usage = report.processes[share.process].FindDevice(share.device);
    if (usage == nullptr) continue;
    members.push_back(usage);
    if (usage->host_share) parts.push_back(&*usage->host_share);
    bound = bound || share.in_gap || share.shared_in_groups;
  }
  if (members.empty()) return {};
  const DeviceUsage& highest = **std::max_element(
      members.begin(), members.end(), [](const auto* a, const auto* b) { return a->peak.bytes < b->peak.bytes; });
  DeviceUsage sum = AsHostDevice(highest);
  if (members.size() == 1) return sum;

  // A running job may have got further between the two replays, so that one process alone is now higher.
  if (Holding together = AddHoldings(parts); together.bytes > highest.peak.bytes) {
    sum.peak = std::move(together);
    sum.peak.time = peak.time;
    if (bound) sum.peak_caveat = "at most: some detail was dropped, and there each process counts with its own peak";
  }
  if (sum.peak_caveat.empty()) sum.peak_caveat = CaveatOfEnds(peak, sum.peak.bytes);
  sum.process_count = static_cast<std::int64_t>(members.size());
  sum.gated_allocations = sum.gated_allocated_bytes = 0;
  sum.gauge_peaks = peak.gauge_peaks;
  for (const DeviceUsage* usage : members) {
    sum.gated_allocations = SaturatingAdd(sum.gated_allocations, usage->gated_allocations);
    sum.gated_allocated_bytes = SaturatingAdd(sum.gated_allocated_bytes, usage->gated_allocated_bytes);
    for (std::size_t i = 0; i < format::kGaugeCount; ++i) {
      sum.gauge_peaks[i] = std::max(sum.gauge_peaks[i], usage->gauge_peaks[i]);
    }
  }
  // A shared block is allocated once, by the process that made it.
  sum.allocations = sum.gated_allocations;
  sum.allocated_bytes = sum.gated_allocated_bytes;
  sum.gauge_peaks[static_cast<std::size_t>(format::Gauge::kTensors)] = sum.peak.bytes;
  return sum;
}

// Cards keep their ordinals if those tell them apart. Where each rank sees its own as cuda:0, they go by rank.
void NameCards(std::vector<std::pair<std::size_t, DeviceUsage>> by_first_process, HostReport& host) {
  std::sort(by_first_process.begin(), by_first_process.end(), [](const auto& a, const auto& b) {
    return std::tuple(a.second.device != format::kCpuDevice, a.first, a.second.device) <
           std::tuple(b.second.device != format::kCpuDevice, b.first, b.second.device);
  });
  std::map<int, int> uses;
  bool clash = false;
  for (const auto& [process, usage] : by_first_process) clash = ++uses[usage.device] > 1 || clash;
  int next_ordinal = 0;
  for (auto& [process, usage] : by_first_process) {
    if (clash && usage.device != format::kCpuDevice) usage.device = next_ordinal++;
    usage.name = DeviceName(usage.device);
    host.devices.push_back(std::move(usage));
  }
  std::sort(host.devices.begin(), host.devices.end(), [](const auto& a, const auto& b) { return a.device < b.device; });
}

HostReport AddUpHost(const Run& run, const HostGroup& group, const Report& report) {
  const ProcessReport& first = report.processes[group.processes.front()];
  HostReport host;
  host.name = first.info.host;
  host.start_time = first.info.start_time;
  for (const std::size_t i : group.processes)
    host.start_time = std::min(host.start_time, run.processes[i].info.start_time);
  std::vector<std::pair<std::size_t, DeviceUsage>> devices;
  if (group.peaks.empty()) {
    for (const DeviceUsage& usage : first.devices) devices.emplace_back(0, AsHostDevice(usage));
  }
  for (const HostDevicePeak& peak : group.peaks) {
    const auto earliest = std::min_element(peak.shares.begin(), peak.shares.end(),
                                           [](const auto& a, const auto& b) { return a.process < b.process; });
    DeviceUsage usage = AddUpDevice(peak, report);
    if (!usage.name.empty()) devices.emplace_back(earliest->process, std::move(usage));
  }
  NameCards(std::move(devices), host);

  for (const RetiredWorkers& retired : run.retired) {
    if (retired.host == host.name) host.retired_workers = retired.workers;
  }
  for (DeviceUsage& usage : host.devices) {
    usage.host = host.name;
    if (host.retired_workers <= 0 || usage.device != format::kCpuDevice) continue;
    std::string& caveat = usage.peak_caveat;
    const std::string left_out = "it leaves out workers whose traces were removed";
    if (caveat.starts_with("at most")) caveat.replace(0, caveat.find(':'), "approximate");
    caveat += (caveat.empty() ? "at least: " : "; ") + left_out;
  }
  return host;
}

}  // namespace

std::vector<HostGroup> GroupByHost(const Run& run) {
  std::vector<HostGroup> groups;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (std::size_t i = 0; i < run.processes.size(); ++i) {
    const ProcessInfo& info = run.processes[i].info;
    const auto [place, added] = places.try_emplace({info.host, info.boot}, groups.size());
    if (added) groups.emplace_back();
    groups[place->second].processes.push_back(i);
  }
  return groups;
}

void AddUpHosts(const Run& run, const std::vector<HostGroup>& groups, Report& report) {
  for (const HostGroup& group : groups) report.hosts.push_back(AddUpHost(run, group, report));
  std::map<int, const DeviceUsage*> highest;
  for (const HostReport& host : report.hosts) {
    for (const DeviceUsage& usage : host.devices) {
      const DeviceUsage*& best = highest[usage.device];
      if (best == nullptr || usage.peak.bytes > best->peak.bytes) best = &usage;
    }
  }
  for (const auto& [device, usage] : highest) report.devices.push_back(*usage);
}

}  // namespace memtrace
