#include "reporting/model/steps.h"

#include <algorithm>
#include <cstddef>

namespace memtrace {

std::vector<StepSpan> StepSpans(const Steps& steps) {
  const std::vector<StepRow>& rows = steps.rows;
  std::vector<StepSpan> spans;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool last = i + 1 == rows.size();
    const std::int64_t next = last ? steps.count : rows[i + 1].first;
    spans.push_back(
        {{rows[i].start, last ? steps.end : rows[i + 1].start}, {rows[i].first, std::max(rows[i].first, next - 1)}});
  }
  return spans;
}

std::optional<TimeSpan> TimeOfSteps(const Steps& steps, StepRange range) {
  std::optional<TimeSpan> time;
  for (const StepSpan& span : StepSpans(steps)) {
    if (span.steps.Overlaps(range)) time = {time ? time->from : span.from, span.to};
  }
  return time;
}

}  // namespace memtrace
