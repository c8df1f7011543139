// From a run's files to its report: one replay of each process makes the facts, and the analyses read them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "reporting/facts/history.h"
#include "reporting/facts/holding.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// Asks for the histories of the processes that an output will draw, and receives them.
struct Histories {
  using Interest = std::array<std::int64_t, 4>;

  std::function<bool(const ProcessTrace&)> wanted;         // by default, all are
  std::function<Interest(const ProcessReport&)> interest;  // past `most`, those of least interest are dropped
  std::size_t most = SIZE_MAX;
  std::map<std::size_t, std::shared_ptr<const History>> by_process;
};

class ProcessFacts;

// The two halves of BuildReport's analysis, for a job that is followed while it runs. The first adds to a process's
// summary. The second needs only Report::processes, and fills the run's steps, regions and findings.
void AnalyseProcess(ProcessFacts& facts, ProcessReport& process);
void AnalyseRun(Report& report);

// Shows a progress bar if stderr is a terminal and reading takes over a second.
absl::StatusOr<Report> BuildReport(const Run& run, const ReportOptions& options = {}, Histories* histories = nullptr);

}  // namespace memtrace
