// Where a process's steps lie in time, for the views that draw or select them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/model/report.h"

namespace memtrace {

struct TimeSpan {
  Nanos from = 0;
  Nanos to = 0;
};

// Both ends are in it. Steps count from 0.
struct StepRange {
  std::int64_t first = 0;
  std::int64_t last = 0;

  [[nodiscard]] bool Overlaps(StepRange other) const { return first <= other.last && other.first <= last; }
};

struct StepSpan : TimeSpan {
  StepRange steps;
};

// In order. In a very long run, and where detail was dropped, a span holds several steps.
std::vector<StepSpan> StepSpans(const ProcessReport& process);

// The value of `flag`: "7" or "7-9". Fails unless one of the report's processes has such a step.
absl::StatusOr<StepRange> ParseStepRange(const std::string& flag, const std::string& text, const Report& report);

// Covers the range's steps, and a few more where their exact times are not known. Absent if the process has none of
// them.
std::optional<TimeSpan> TimeOfSteps(const ProcessReport& process, StepRange range);

}  // namespace memtrace
