// How much of a peak depends on thread timing. A collective hands its buffer to another thread, for example, which
// frees it a little sooner or later in each run. The peak without such blocks is the same in every run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A block is raced if it lives briefly and either another thread frees it, or a thread that runs no Python made it.
class ThreadRaces final : public Observer {
 public:
  explicit ThreadRaces(const ProcessState& state) : state_(state) {}

  void OnPreamble(const Preamble& preamble) override {
    if (preamble.replaces_blocks) births_.Clear();
  }
  void OnAlloc(const Block& block) override {
    if (!format::IsOwnTensor(block.kind)) return;
    Device& device = devices_[block.device + 1];
    if (device.recent.empty()) device.recent.resize(kBriefLife);
    std::int64_t& oldest = device.recent[++device.allocations % kBriefLife];
    device.settled_peak = std::max(device.settled_peak, oldest);
    oldest = state_.level(block.device, format::Gauge::kOwnTensors).live;
    births_[block.index] = {device.allocations, state_.thread};
  }
  void OnFree(const Block& block) override {
    if (births_.Get(block.index).thread != state_.thread || state_.context(block.context).stack == 0) Consider(block);
  }

  [[nodiscard]] ThreadTiming Of(int device) const;

 private:
  // In allocations. A block that lives longer was handed over to be kept, as a loader's weights are.
  static constexpr std::uint64_t kBriefLife = 256;

  struct Birth {
    std::uint64_t allocation = 0;  // counts from 1
    std::int32_t thread = 0;
  };
  struct Device {
    std::uint64_t allocations = 0;
    std::vector<std::int64_t> recent;  // the level after each of the latest allocations, less the raced blocks
    std::int64_t settled_peak = 0;     // the highest of the earlier ones
    std::int64_t largest_block = 0;
  };

  void Consider(const Block& block);

  const ProcessState& state_;
  SideTable<Birth> births_;
  SideTable<Device> devices_;
};

}  // namespace memtrace
