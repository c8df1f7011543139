// What `diff` and `check` have in common.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/commands/reading.h"
#include "reporting/gate/judge.h"

namespace memtrace {

// `flags`, then those that choose the output and the user's own code.
std::vector<Flag> WithComparisonFlags(std::vector<Flag> flags);

// From a trace file, a run's folder, a folder of runs or a saved report.
absl::StatusOr<LoadedRun> LoadSide(const std::string& path, const Arguments& arguments);

// Nothing if there is no such file yet and `mode` is to write it. `update_flag` is for the message.
absl::StatusOr<std::optional<gate::Baseline>> LoadBaseline(const std::string& path, gate::CheckMode mode,
                                                           const std::string& update_flag, bool with_source);

// Judges a run, and writes the baseline at `path` if that is the outcome.
absl::StatusOr<gate::Comparison> JudgeAndUpdate(const std::optional<gate::Baseline>& baseline, const std::string& path,
                                                const gate::Measurement& run, const gate::Policy& policy,
                                                gate::CheckMode mode);

absl::StatusOr<std::optional<gate::Tolerance>> ToleranceFrom(const Arguments& arguments, const std::string& flag);

// From --top.
absl::StatusOr<std::size_t> SitesShown(const Arguments& arguments);

// Prints text or, with --json, JSON. Writes --markdown.
absl::Status ShowComparison(const gate::Comparison& comparison, const Arguments& arguments, std::size_t sites);

}  // namespace memtrace
