// A run reduced to what is compared. A baseline stores the part of it that repeats from run to run.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/gate/policy.h"
#include "reporting/model/report.h"

namespace memtrace::gate {

// The process name under which the highest worker is gated.
inline constexpr const char* kWorkers = "workers";

// What a peak belongs to: a process, a region, or with neither the whole run.
struct Subject {
  std::optional<std::string> region;
  std::string process;  // "main", "rank 3", "prepare.py", "workers": no pid, so the same in every run
  std::string device;

  // "rank 3, cuda:0".
  [[nodiscard]] std::string Label() const;
  // Processes before regions, and rank 2 before rank 10.
  bool operator<(const Subject& other) const;
};

struct SiteBytes {
  Site site;
  std::int64_t bytes = 0;
};

struct Peak {
  std::int64_t bytes = 0;
  std::optional<std::int64_t> allocations;
  std::optional<std::int64_t> reserved_bytes;  // CUDA only
  std::string phase;                           // empty if not known
  bool with_shared = false;                    // received shared memory is counted
  std::vector<SiteBytes> sites;                // largest first
};

// An OOM or a leak.
struct Incident {
  std::string device;
  Site site;
  std::string message;
};

struct Measurement {
  std::string torch;    // empty if not known
  std::string threads;  // likewise
  std::map<Subject, Peak> peaks;
  std::vector<Incident> ooms;
  std::vector<Incident> leaks;
  std::vector<std::string> defects;  // why the figures cannot be trusted, in sentences
  std::vector<std::string> notes;    // what is shown and not gated
  bool regions_dropped = false;      // the size cap dropped spans, so `peaks` has no regions
};

// For `check`: each main process or rank, and each region.
Measurement MeasureProcesses(const Report& report, const Policy& policy);
// For `check --regions-only`. The program may still be running, so only a run without any region is defective.
Measurement MeasureRegions(const Report& report);
// For `diff`: each device as the report's summary has it, and each region.
Measurement MeasureDevices(const Report& report);

}  // namespace memtrace::gate
