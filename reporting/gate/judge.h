// The verdict of `memtrace check`.
#pragma once

#include <optional>

#include "reporting/gate/baseline.h"
#include "reporting/gate/comparison.h"
#include "reporting/gate/measurement.h"
#include "reporting/gate/policy.h"

namespace memtrace::gate {

struct CheckMode {
  bool update = false;        // the run is to become the baseline: it may rise, but must keep to the limits
  bool prune = false;         // what the run lacks leaves the baseline
  bool regions_only = false;  // and only those that ran
};

// `policy` is the one in force: the baseline's, overridden by the flags.
Comparison Judge(const std::optional<Baseline>& baseline, const Measurement& run, const Policy& policy, CheckMode mode);

// What --update writes once Judge has given Outcome::kUpdated.
Baseline Updated(const std::optional<Baseline>& baseline, const Measurement& run, const Policy& policy, CheckMode mode);

}  // namespace memtrace::gate
