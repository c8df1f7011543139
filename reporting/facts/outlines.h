// The shape of each device's tensors over the run, for small charts.
#pragma once

#include <cstdint>
#include <vector>

#include "reporting/facts/envelope.h"
#include "reporting/model/report.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class Outlines final : public Observer {
 public:
  explicit Outlines(const ProcessState& state);

  void OnAlloc(const Block& block) override {
    if (block.is_tensor()) Add(block.device);
  }
  void OnFree(const Block& block) override { OnAlloc(block); }
  void OnPreamble(const Preamble& preamble) override;

  // `process` has its steps and OOMs.
  [[nodiscard]] Outline Of(const DeviceUsage& usage, const ProcessReport& process) const;

 private:
  [[nodiscard]] std::int64_t Live(int device) const { return state_.level(device, format::Gauge::kTensors).live; }
  void Add(int device) { envelopes_[device + 1].Add(state_.now, Live(device)); }

  const ProcessState& state_;
  std::vector<Envelope> envelopes_;
};

}  // namespace memtrace
