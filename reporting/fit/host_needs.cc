#include "reporting/fit/host_needs.h"

#include <algorithm>
#include <map>
#include <vector>

#include "reporting/analyses/analyses.h"

namespace memtrace {
namespace {

// Whose process it is: a rank's own, or one that a rank started. Null for a job without ranks, and for a launcher.
const RankInWorld* RankOf(const Report& report, const ProcessReport& process) {
  const ProcessReport* at = &process;
  // Process ids can come round again, so the walk has a bound.
  for (std::size_t steps = 0; steps < report.processes.size(); ++steps) {
    if (at->dry_run && !at->dry_run->kinds_of_rank.empty()) return &at->dry_run->kinds_of_rank.front();
    const auto parent = std::ranges::find(report.processes, at->info.parent_pid,
                                          [](const ProcessReport& each) { return each.info.pid; });
    if (parent == report.processes.end()) break;
    at = &*parent;
  }
  return nullptr;
}

bool UsesCard(const ProcessReport& process) { return process.dry_run && process.dry_run->hints.uses_card; }

HostNeeds::When WhenOf(const Holding& peak, const Steps& steps) {
  using enum HostNeeds::When;
  if (steps.rows.empty() || steps.loop == LoopKind::kPlain) return kUnknown;
  if (peak.time < steps.rows.front().start) return kBeforeSteps;
  return peak.step ? kInSteps : kAfterSteps;
}

HostNeeds NeedsOf(const Report& report, const ProcessReport& process) {
  const HostUse use = process.dry_run ? process.dry_run->host : HostUse();
  HostNeeds needs{.other = use.other,
                  .forecast = use.forecast,
                  .ranks = UsesCard(process) ? 1 : 0,
                  .workers = process.info.worker ? 1 : 0,
                  .left_on_host = use.left_on_host,
                  .left_on_disk = use.left_on_disk};
  if (const DeviceUsage* cpu = process.FindDevice(format::kCpuDevice)) {
    needs.tensors = cpu->peak.bytes + MostWaiting(report, process).bytes;
    needs.pinned = cpu->gauge_peak(format::Gauge::kPinned);
    const Holding& peak = cpu->pinned_peak && needs.pinned > needs.tensors ? *cpu->pinned_peak : cpu->peak;
    needs.when = WhenOf(peak, process.steps);
    if (!peak.sites.empty()) needs.site = peak.sites.front().site;
  }
  // A forked worker shares the rest with its parent. A forked rank would be a program of its own.
  const auto counts_private = [](const MemoryPoint& point) { return point.private_bytes >= 0; };
  const bool is_worker = process.info.worker || std::ranges::any_of(process.memory.points, counts_private);
  const bool shares = process.info.forked && is_worker && !UsesCard(process);
  if (shares) needs.other = 0;
  std::int64_t resident = 0;
  for (const MemoryPoint& point : process.memory.points) {
    resident = std::max(resident, shares ? point.private_bytes : point.anon);
    // The samples are closer together than the Python side's, but take hollow tensors for resident ones.
    const std::int64_t beside = shares ? point.private_bytes : point.anon - needs.pinned - use.shadows;
    needs.other = std::max(needs.other, beside - point.tensors);
  }
  needs.dry_run =
      std::max(resident, needs.other + std::max<std::int64_t>(needs.tensors + needs.pinned - use.hollow, 0));
  // They may still be mapped from their checkpoint, but each step reads them all.
  if (use.left_on_host > needs.tensors) {
    needs.tensors = use.left_on_host;
    needs.when = HostNeeds::When::kUnknown;
    needs.site.reset();
  }
  return needs;
}

// `all` keeps the time and the site of its first part.
void Add(const HostNeeds& part, HostNeeds& all) {
  for (const auto figure :
       {&HostNeeds::tensors, &HostNeeds::pinned, &HostNeeds::other, &HostNeeds::forecast, &HostNeeds::ranks,
        &HostNeeds::workers, &HostNeeds::left_on_host, &HostNeeds::left_on_disk, &HostNeeds::dry_run}) {
    all.*figure += part.*figure;
  }
}

HostNeeds Sum(const std::vector<HostNeeds>& parts) {
  if (parts.empty()) return {};
  const HostNeeds most = std::ranges::max(parts, {}, [](const HostNeeds& part) { return part.tensors + part.pinned; });
  HostNeeds sum{.when = most.when, .site = most.site};
  for (const HostNeeds& part : parts) Add(part, sum);
  return sum;
}

// Of processes that come and go, as each epoch's workers do, only those that are alive together add up.
HostNeeds MostAtOnce(const Report& report, const std::vector<const ProcessReport*>& processes) {
  std::vector<HostNeeds> each;
  each.reserve(processes.size());
  for (const ProcessReport* process : processes) each.push_back(NeedsOf(report, *process));
  HostNeeds most;
  for (const ProcessReport* newest : processes) {
    const Nanos now = newest->info.start_time;
    std::vector<HostNeeds> alive;
    for (std::size_t i = 0; i < processes.size(); ++i) {
      // A process that was killed has no record of its end, and may have waited long after its last event.
      const bool has_ended = !processes[i]->unfinished() && processes[i]->end_time < now;
      if (processes[i]->info.start_time <= now && !has_ended) alive.push_back(each[i]);
    }
    if (const HostNeeds sum = Sum(alive); sum.needs() >= most.needs()) most = sum;
  }
  return most;
}

}  // namespace

HostNeeds NeedsOfFullestHost(const Report& report, std::int64_t limit) {
  std::map<const RankInWorld*, std::vector<const ProcessReport*>> families;
  for (const ProcessReport& process : report.processes) families[RankOf(report, process)].push_back(&process);
  std::map<std::int64_t, std::vector<HostNeeds>> by_host;
  std::int64_t dry_run = 0;
  for (const auto& [rank, processes] : families) {
    const HostNeeds family = MostAtOnce(report, processes);
    dry_run += family.dry_run;
    if (rank == nullptr || rank->stands_for.empty()) {
      by_host[0].push_back(family);
      continue;
    }
    for (const std::int64_t real : rank->stands_for) {
      by_host[real / std::max<std::int64_t>(rank->per_host, 1)].push_back(family);
    }
  }
  HostNeeds fullest;
  for (const auto& [host, parts] : by_host) {
    if (const HostNeeds sum = Sum(parts); sum.needs() > fullest.needs()) fullest = sum;
  }
  fullest.limit = limit;
  fullest.dry_run = dry_run;
  return fullest;
}

}  // namespace memtrace
