#include "reporting/views/step_spans.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace memtrace {

std::vector<StepSpan> StepSpans(const ProcessReport& process) {
  const std::vector<StepRow>& rows = process.step_detail.rows;
  std::vector<StepSpan> spans;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool last = i + 1 == rows.size();
    const std::int64_t next = last ? process.steps : rows[i + 1].first;
    spans.push_back({{rows[i].start, last ? process.step_detail.end : rows[i + 1].start},
                     {rows[i].first, std::max(rows[i].first, next - 1)}});
  }
  return spans;
}

absl::StatusOr<StepRange> ParseStepRange(const std::string& flag, const std::string& text, const Report& report) {
  const std::vector<std::string> parts = absl::StrSplit(text, '-');
  StepRange range;
  if (parts.size() > 2 || !absl::SimpleAtoi(parts.front(), &range.first) ||
      !absl::SimpleAtoi(parts.back(), &range.last) || range.first > range.last) {
    return absl::InvalidArgumentError(absl::StrCat(flag, " takes a step or a range such as 7-9, not '", text, "'"));
  }
  const auto has_them = [&](const ProcessReport& process) { return TimeOfSteps(process, range).has_value(); };
  if (std::any_of(report.processes.begin(), report.processes.end(), has_them)) return range;
  return absl::NotFoundError(absl::StrCat(
      flag, " ", text, ": ",
      report.steps == 0 ? "the run has no steps"
                        : absl::StrCat("the trace has no such step; the run's are 0 to ", report.steps - 1)));
}

std::optional<TimeSpan> TimeOfSteps(const ProcessReport& process, StepRange range) {
  std::optional<TimeSpan> time;
  for (const StepSpan& span : StepSpans(process)) {
    if (span.steps.Overlaps(range)) time = {time ? time->from : span.from, span.to};
  }
  return time;
}

}  // namespace memtrace
