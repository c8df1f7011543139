// The page of `diff --html` and `check --html`.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "reporting/commands/command.h"
#include "reporting/gate/comparison.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"

namespace memtrace {

// One side of a comparison.
struct ComparedSide {
  std::string name;        // as the user gave it
  std::optional<Run> run;  // absent for a saved report and a baseline, which hold no times
  Report report;
};

// Writes the file that --html names.
absl::Status WriteComparisonPage(const Arguments& arguments, const gate::Comparison& comparison,
                                 const ComparedSide& before, const ComparedSide& after);

}  // namespace memtrace
