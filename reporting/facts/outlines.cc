#include "reporting/facts/outlines.h"

#include <algorithm>
#include <cstddef>

namespace memtrace {
namespace {

constexpr std::size_t kColumns = 120;

// Imports before the first step, and the wait for the exit, can take longer than all the work between them. Such a long
// idle time is left out, with what lies beyond it, unless that holds a step, an OOM, the peak or a spike.
void ChooseSpan(const std::vector<Envelope::Stretch>& stretches, const ProcessReport& process, const DeviceUsage& usage,
                Outline& outline) {
  const Nanos first = stretches.front().first;
  const Nanos last = stretches.back().last.time;
  const auto idle_after = [&](std::size_t i) {
    return stretches[i + 1].first - stretches[i].last.time > (last - first) / 16;
  };
  const std::vector<StepRow>& steps = process.steps.rows;
  Nanos needed_from = steps.empty() ? first : std::min(steps.front().start, usage.peak.time);
  Nanos needed_to = std::max(steps.empty() ? first : steps.back().start, usage.peak.time);
  for (const Oom& oom : process.ooms) {
    needed_from = std::min(needed_from, oom.time);
    needed_to = std::max(needed_to, oom.time);
  }

  Nanos from = first;
  Nanos to = last;
  std::int64_t high = 0;
  for (std::size_t i = 0; i + 1 < stretches.size() && stretches[i].last.time < needed_from; ++i) {
    high = std::max(high, stretches[i].high);
    if (high - stretches[i].level > usage.peak.bytes / 8) break;
    if (idle_after(i)) from = std::min(stretches[i + 1].first, needed_from);
  }
  for (std::size_t i = stretches.size() - 1; i > 0 && stretches[i].first > needed_to; --i) {
    if (stretches[i].high > stretches[i - 1].level) break;
    if (idle_after(i - 1)) to = stretches[i - 1].last.time;
  }
  to = std::max(to, needed_to);
  if (to <= from) to = last;
  const Nanos margin = (to - from) / 16;
  outline.from = std::max(first, from - margin);
  outline.to = std::max(to < last ? std::min(last, to + margin) : to, outline.from + 1);
}

}  // namespace

Outlines::Outlines(const ProcessState& state)
    : state_(state), envelopes_(format::kMaxCudaDevices + 1, Envelope(8 * kColumns)) {}

void Outlines::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks) return;
  for (const int device : state_.Devices()) {
    if (Live(device) > 0 || !envelopes_[device + 1].stretches().empty()) Add(device);
  }
}

Outline Outlines::Of(const DeviceUsage& usage, const ProcessReport& process) const {
  const Envelope& envelope = envelopes_[usage.device + 1];
  Outline outline;
  if (envelope.stretches().empty()) return outline;
  ChooseSpan(envelope.stretches(), process, usage, outline);
  outline.highs = envelope.Columns(outline.from, outline.to, kColumns);
  // The totals know the peak even where its events were dropped.
  outline.highs[outline.ColumnAt(usage.peak.time)] = usage.peak.bytes;
  return outline;
}

}  // namespace memtrace
