// Adds the processes' reports up by host, and picks the run's figures.
#pragma once

#include <cstddef>
#include <vector>

#include "reporting/analyses/host_peaks.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// The processes whose clocks compare: those of one host and boot.
struct HostGroup {
  std::vector<std::size_t> processes;  // into Run::processes
  std::vector<HostDevicePeak> peaks;   // empty for a single process
};

std::vector<HostGroup> GroupByHost(const Run& run);

// Fills Report::hosts and Report::devices from Report::processes.
void AddUpHosts(const Run& run, const std::vector<HostGroup>& groups, Report& report);

}  // namespace memtrace
