#include "reporting/replay/process_state.h"

#include "reporting/replay/block_sums.h"

namespace memtrace {

std::vector<int> ProcessState::Devices() const {
  std::vector<int> named = {format::kCpuDevice};
  for (int device = 0; device < format::kMaxCudaDevices; ++device) {
    if (device_at(device).named) named.push_back(device);
  }
  return named;
}

Snapshot ProcessState::Collect(int device, format::Gauge gauge, Instant at, const std::vector<Block>& gone) const {
  Snapshot snapshot{device, gauge, at, gone};
  ForEachLive([&](const Block& block) {
    if (block.device == device && block.CountsIn(gauge) && block.born.tick <= at.tick) {
      AppendOrSum(block, snapshot.blocks);
    }
  });
  return snapshot;
}

Snapshot ProcessState::Live(int device, format::Gauge gauge) const { return Collect(device, gauge, now, {}); }

Snapshot ProcessState::AtPeak(int device, format::Gauge gauge) const {
  return Collect(device, gauge, level(device, gauge).seen_at,
                 device_at(device).gone_since_peak[static_cast<std::size_t>(gauge)]);
}

Snapshot ProcessState::AtWatched(int device) const {
  return Collect(device, format::Gauge::kTensors, device_at(device).watched, device_at(device).gone_since_watched);
}

std::string DeviceName(int device) { return device == format::kCpuDevice ? "cpu" : "cuda:" + std::to_string(device); }

}  // namespace memtrace
