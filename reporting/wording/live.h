// The words for a job that is being watched.
#pragma once

#include <string>
#include <vector>

#include "reporting/model/holder_answer.h"
#include "reporting/model/live.h"

namespace memtrace {

// "+1.20 GiB/h".
std::string GrowthWords(double bytes_per_second);
// "40 s", "12 min", "3 h 20 min", "9 days": no finer than an extrapolation deserves.
std::string TimeLeftWords(double seconds);
// "rank 3", with its host if the run has several, and "8 workers".
std::string ProcessWords(const LiveRun& run, const LiveProcess& process);
// "running", "idle 2 min", "exit 0", "died", or "5 s ago" for figures that lag.
std::string StateWords(const LiveProcess& process);
// The finding's sentence, and which processes have it.
std::string Sentence(const LiveRun& run, const Finding& finding);

// One device of one process, in one line.
std::string StatusLine(const LiveRun& run, const LiveProcess& process, const LiveDevice& device);
// What `memtrace run` says when `leak` will exhaust the device, which has a time left.
std::string ExhaustionWarning(const LiveRun& run, const LiveProcess& process, const LiveDevice& device,
                              const Finding& leak);

// "rank 3 (pid 4242 on node1)".
std::string ProcessWords(const HolderAnswer& answer);
// Whom `memtrace holders` is waiting for.
std::string WaitingSentence(const std::vector<HolderAnswer>& silent, Nanos timeout);
// One sentence for each way in which some processes did not give a whole answer.
std::vector<std::string> Shortcomings(const std::vector<HolderAnswer>& answers);

}  // namespace memtrace
