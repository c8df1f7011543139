#include "reporting/analyses/outline.h"

#include <algorithm>
#include <vector>

#include "reporting/util/envelope.h"

namespace memtrace {
namespace {

constexpr std::size_t kColumns = 120;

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
      outline.from = envelope.stretches().front().first;
      outline.to = std::max(envelope.stretches().back().last.time, outline.from + 1);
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
