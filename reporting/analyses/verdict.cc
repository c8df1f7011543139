#include "reporting/analyses/verdict.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "reporting/replay/live_blocks.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

void JudgeEnding(const ProcessTrace& trace, const ProcessState& state, ProcessReport& process) {
  // A forked child leaves by _exit as a matter of course. Anywhere else it skips the program's own ending.
  if (state.exit && (state.exit->way == format::ExitWay::kExit || state.info.forked)) {
    process.ending = Ending::kExited;
    process.exit_status = state.exit->status;
    return;
  }
  if (trace.replaced_by_exec) {
    process.ending = Ending::kExec;
    return;
  }
  process.ending = trace.running && !state.exit ? Ending::kRunning : Ending::kDied;
  if (state.exit) process.immediate_exit_status = state.exit->status;
  // Pools and DataLoaders end their workers with a signal.
  if (state.info.worker) return;
  process.complete = false;
  if (process.ending == Ending::kRunning) {
    process.problems.emplace_back("It is still running, so it did not reach its exit yet.");
  } else if (state.exit) {
    process.problems.push_back(absl::StrCat("It did not reach its exit: it left by _exit(", state.exit->status, ")."));
  } else if (state.shutting_down) {
    process.problems.emplace_back("It did not reach its exit: a signal ended it as Python shut down, as after Ctrl-C.");
  } else {
    process.problems.emplace_back(
        "It did not reach its exit: it was killed, it crashed, or it is still running elsewhere.");
  }
}

// One sentence for all the processes that have the same problem.
void GatherProblems(Report& report) {
  std::vector<std::pair<std::string, std::vector<const ProcessReport*>>> sentences;
  std::map<std::string, std::size_t> places;
  for (const ProcessReport& process : report.processes) {
    for (const std::string& sentence : process.problems) {
      const auto [place, added] = places.try_emplace(sentence, sentences.size());
      if (added) sentences.emplace_back().first = sentence;
      sentences[place->second].second.push_back(&process);
    }
  }
  for (const auto& [sentence, processes] : sentences) {
    const auto others = static_cast<std::int64_t>(processes.size()) - 1;
    std::string who = processes.front()->Label();
    if (others > 0) who = absl::StrCat("each of ", who, " and ", Counted(others, "other process", "other processes"));
    who[0] = absl::ascii_toupper(static_cast<unsigned char>(who[0]));
    if (sentence.starts_with("It ")) {
      report.problems.push_back(who + sentence.substr(2));
    } else if (report.processes.size() == 1) {
      report.problems.push_back(sentence);
    } else {
      report.problems.push_back(absl::StrCat(who, ": ", sentence));
    }
  }
}

// Not a loss of events: a report on one host of several is a fair thing to ask for.
void NoteMissingRanks(Report& report) {
  std::set<std::int64_t> ranks;
  std::int64_t world_size = 0;
  for (const ProcessReport& process : report.processes) {
    if (process.info.worker || !process.info.rank) continue;
    ranks.insert(*process.info.rank);
    world_size = std::max(world_size, process.info.world_size.value_or(0));
  }
  const auto found = static_cast<std::int64_t>(ranks.size());
  if (found >= world_size) return;
  std::int64_t missing = 0;
  while (ranks.contains(missing)) ++missing;
  report.problems.push_back(absl::StrCat("There are traces of ", FormatCount(found), " of the job's ",
                                         Counted(world_size, "rank"), "; the first one missing is rank ", missing,
                                         "."));
}

void NoteDroppedDetail(Report& report) {
  std::int64_t events = 0;
  std::int64_t dropped = 0;
  bool sites_exact = true;
  for (const ProcessReport& process : report.processes) {
    events = SaturatingAdd(events, process.events);
    dropped = SaturatingAdd(dropped, process.dropped_events);
    for (const DeviceUsage& usage : process.devices) sites_exact = sites_exact && usage.peak.sites_exact;
  }
  if (dropped > 0) {
    report.notes.push_back(
        absl::StrCat("The detail of ", FormatCount(dropped), " of ", Counted(events, "event"),
                     " is not in these files, as happens past MEMTRACE_MAX_SIZE. Each process's peaks, "
                     "totals and OOMs are exact; figures per step cover the rest."));
  }
  if (!sites_exact) {
    report.problems.emplace_back(
        "The detail at a peak is not in these files. Its size is exact; its sites are those of the highest instant "
        "that remains, and the difference is listed as <unknown>.");
  }
  for (const HostReport& host : report.hosts) {
    if (host.retired_workers <= 0) continue;
    report.notes.push_back(absl::StrCat("The traces of ", Counted(host.retired_workers, "finished worker"), " on ",
                                        host.name, " were removed to bound the disk used."));
  }
}

}  // namespace

ProcessReport JudgeProcess(const ProcessTrace& trace, const ProcessState& state) {
  ProcessReport process;
  process.info = state.info;
  process.facts = state.facts;
  process.end_time = state.now.time;
  process.events = state.counts.events;
  for (const Gap& gap : state.gaps) process.dropped_events = SaturatingAdd(process.dropped_events, gap.missed.events);
  for (const Problem& problem : state.problems) {
    process.complete = process.complete && problem.severity != format::Severity::kLost;
    process.problems.push_back(problem.sentence);
  }
  JudgeEnding(trace, state, process);
  return process;
}

void JudgeRun(const Run& run, Report& report) {
  report.complete =
      run.unreadable.empty() && std::all_of(report.processes.begin(), report.processes.end(),
                                            [](const ProcessReport& process) { return process.complete; });
  for (const std::string& why : run.unreadable) report.problems.push_back(why + ".");
  GatherProblems(report);
  NoteMissingRanks(report);
  NoteDroppedDetail(report);
}

}  // namespace memtrace
