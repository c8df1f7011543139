// What one run of a job is asked to do. Its processes get this as JSON, in MEMTRACE_DRY_RUN_PLAN.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/model/dry_run.h"
#include "reporting/model/fit.h"

namespace memtrace {

// How much work goes into a run before it starts to leap over the turns of its loops.
enum class Effort : std::uint8_t {
  kHasty,  // none, and it leaps as far as it can: for a run that is only compared with another
  kBrief,  // none: for a run whose answer is confirmed by another
  kWhole,
  kAll,  // it never leaps
};

// The range of the values that stand in for what a kernel would have computed.
enum class MadeUp : std::uint8_t { kUsual, kLow, kHigh, kHuge };

struct Plan {
  std::int64_t cards = 1;
  std::filesystem::path results;                      // a folder, for one file from each process
  std::map<std::string, std::string> kept_variables;  // set again if the script changes them
  std::optional<std::int64_t> steps;                  // the job is stopped after this many
  Effort effort = Effort::kWhole;
  bool skip_calls = true;  // of the outermost module, if one would only repeat an earlier one
  bool leap = true;
  std::vector<std::int64_t> full_steps;  // no call is skipped in these
  MadeUp made_up = MadeUp::kUsual;
  std::vector<Remedy> remedies;
  bool proposes = false;            // the job works out which remedies would suit it
  bool record = false;              // keep the allocator's requests for a replay
  std::int64_t host = 0;            // each real host's memory, or 0 if it is not known
  bool real_weights = false;        // weights on the host are downloaded, read and computed, and not hollow
  bool fold = true;                 // ranks other than 0 leap early, and one may sleep while another stands for it
  bool keeps_files = false;         // the user wants some of what the job writes
  std::vector<std::int64_t> ranks;  // to start at first; empty for the usual ones
};

// From the value of --steps, which is a number or "all".
absl::StatusOr<Plan> PlanFromSteps(const std::optional<std::string>& steps);

std::string PlanText(const Plan& plan);

// A more careful plan, if what `run` found may be due to a step that was skipped. `failed` is not for a full card.
std::optional<Plan> MoreCarefulPlan(Plan plan, const DryRun& run, bool failed);

}  // namespace memtrace
