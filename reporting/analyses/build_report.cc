#include "reporting/analyses/build_report.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "reporting/analyses/hosts.h"
#include "reporting/analyses/verdict.h"
#include "reporting/replay/replay.h"
#include "reporting/sites/rule_use.h"
#include "reporting/util/parallel.h"
#include "reporting/util/progress.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

// A process's part in the peak of a device that others use too.
struct WatchedShare {
  const PeakShare* share;
  Nanos time;
};

Holding HoldShare(const PeakShare& share, const DeviceUsage& usage, const Results& results) {
  if (share.in_gap) return usage.peak;
  Snapshot snapshot = results.sites.state().AtWatched(share.device);
  std::set<std::int64_t> uncounted(share.counted_keys.begin(), share.counted_keys.end());
  std::erase_if(snapshot.blocks, [&](const Block& block) {
    return block.kind != format::Kind::kOwned && block.key != 0 && uncounted.erase(block.key) == 0;
  });
  return results.Hold(snapshot);
}

absl::StatusOr<ProcessReport> AnalyseProcess(const ProcessTrace& trace, const std::vector<WatchedShare>& shares,
                                             const ReportOptions& options, RuleUse& rules, Progress& progress) {
  Replay replay(trace, &progress);
  std::vector<std::unique_ptr<Analysis>> analyses = MakeAnalyses(replay.state());
  for (const AnalysisFactory& make : options.extra_analyses) analyses.push_back(make(replay.state()));
  for (const std::unique_ptr<Analysis>& analysis : analyses) replay.Attach(*analysis);
  for (const auto& [share, time] : shares) replay.Watch(share->device, {time, share->tick});
  MEMTRACE_RETURN_IF_ERROR(replay.ToEnd());

  rules.Try(replay.state());
  Sites sites(replay.state(), options.own_code);
  const Results results{sites, options, analyses};
  ProcessReport process = JudgeProcess(trace, replay.state());
  for (const std::unique_ptr<Analysis>& analysis : analyses) analysis->Finish(results, process);
  for (const auto& [share, time] : shares) {
    if (DeviceUsage* usage = process.FindDevice(share->device)) usage->host_share = HoldShare(*share, *usage, results);
  }
  return process;
}

// Ranks that run the same code have the same findings: the weightiest speaks for them all.
void GatherFindings(Report& report) {
  std::map<std::tuple<std::string, bool, std::string>, std::size_t> places;
  for (std::size_t process = 0; process < report.processes.size(); ++process) {
    for (const Finding& finding : report.processes[process].findings) {
      const auto key = std::tuple(finding.kind, finding.device == "cpu", finding.site ? finding.site->id : "");
      const auto [place, added] = places.try_emplace(key, report.findings.size());
      const bool separate = added || report.findings[place->second].processes.back() == process;
      Finding& gathered = separate ? report.findings.emplace_back(finding) : report.findings[place->second];
      std::vector<std::size_t> processes = separate ? std::vector<std::size_t>() : std::move(gathered.processes);
      if (finding.importance > gathered.importance) gathered = finding;
      processes.push_back(process);
      gathered.processes = std::move(processes);
    }
  }
  std::stable_sort(report.findings.begin(), report.findings.end(),
                   [](const Finding& a, const Finding& b) { return a.importance > b.importance; });
}

std::int64_t BytesToRead(const Run& run, const std::vector<HostGroup>& groups) {
  std::int64_t bytes = 0;
  for (const HostGroup& group : groups) {
    const int replays = group.processes.size() > 1 ? 2 : 1;
    for (const std::size_t process : group.processes) {
      for (const TraceFileEntry& file : run.processes[process].files) bytes += replays * file.bytes;
    }
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Report> BuildReport(const Run& run, const ReportOptions& options) {
  std::vector<HostGroup> groups = GroupByHost(run);
  Progress progress(BytesToRead(run, groups));
  MEMTRACE_RETURN_IF_ERROR(ParallelFor(groups.size(), [&](std::size_t i) -> absl::Status {
    if (groups[i].processes.size() == 1) return absl::OkStatus();
    MEMTRACE_ASSIGN_OR_RETURN(groups[i].peaks, FindHostPeaks(run, groups[i].processes, &progress));
    return absl::OkStatus();
  }));
  std::vector<std::vector<WatchedShare>> shares(run.processes.size());
  for (const HostGroup& group : groups) {
    for (const HostDevicePeak& peak : group.peaks) {
      for (const PeakShare& share : peak.shares) {
        if (peak.shares.size() > 1 && share.tick >= 0) shares[share.process].push_back({&share, peak.time});
      }
    }
  }

  RuleUse rules(options.own_code);
  Report report;
  report.run = run.name;
  report.processes.resize(run.processes.size());
  MEMTRACE_RETURN_IF_ERROR(ParallelFor(run.processes.size(), [&](std::size_t i) -> absl::Status {
    MEMTRACE_ASSIGN_OR_RETURN(report.processes[i],
                              AnalyseProcess(run.processes[i], shares[i], options, rules, progress));
    return absl::OkStatus();
  }));
  for (const ProcessReport& process : report.processes) {
    if (!process.info.worker) report.steps = std::max(report.steps, process.steps);
  }
  AddUpHosts(run, groups, report);
  RunWholeRunAnalyses(report);
  JudgeRun(run, report);
  for (std::string& note : rules.NotesOnUnused()) report.notes.push_back(std::move(note));
  GatherFindings(report);
  return report;
}

}  // namespace memtrace
