#include "reporting/analyses/outline.h"

#include <algorithm>
#include <vector>

#include "reporting/util/envelope.h"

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
  const std::vector<StepRow>& steps = process.step_detail.rows;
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

class OutlineAnalysis final : public Analysis {
 public:
  explicit OutlineAnalysis(const ProcessState& state) : state_(state) {}

  void OnAlloc(const Block& block) override { OnChange(block); }
  void OnFree(const Block& block) override { OnChange(block); }

  void OnOpening(const Opening& opening) override {
    if (!opening.reloaded) return;
    for (const int device : state_.Devices()) {
      if (Live(device) > 0 || !envelopes_[device + 1].stretches().empty()) Add(device);
    }
  }

  void Finish(const Results& /*results*/, ProcessReport& process) override {
    for (DeviceUsage& usage : process.devices) {
      const Envelope& envelope = envelopes_[usage.device + 1];
      if (envelope.stretches().empty()) continue;
      Outline& outline = usage.outline;
      ChooseSpan(envelope.stretches(), process, usage, outline);
      outline.highs = envelope.Columns(outline.from, outline.to, kColumns);
      // The totals know the peak even where its events were dropped.
      outline.highs[outline.ColumnAt(usage.peak.time)] = usage.peak.bytes;
    }
  }

 private:
  [[nodiscard]] std::int64_t Live(int device) const { return state_.level(device, format::Gauge::kTensors).live; }
  void Add(int device) { envelopes_[device + 1].Add(state_.now, Live(device)); }
  void OnChange(const Block& block) {
    if (block.is_tensor()) Add(block.device);
  }

  const ProcessState& state_;
  std::vector<Envelope> envelopes_ = std::vector<Envelope>(format::kMaxCudaDevices + 1, Envelope(8 * kColumns));
};

}  // namespace

std::unique_ptr<Analysis> MakeOutlineAnalysis(const ProcessState& state) {
  return std::make_unique<OutlineAnalysis>(state);
}

}  // namespace memtrace
