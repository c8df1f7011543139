// When the processes of one host together held the most.
//
// This takes a light replay of them all in step, before the full one. Knowing the instant, the full replay of each
// process can then keep what was alive at it, and stays independent of the others.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/read/run.h"
#include "reporting/replay/events.h"

namespace memtrace {

class Progress;

// One process's part in a device's peak.
struct PeakShare {
  std::size_t process = 0;  // into Run::processes
  int device = format::kCpuDevice;
  std::int64_t tick = -1;                  // its last event by then; -1 if it held nothing
  bool in_gap = false;                     // its detail was dropped, so its own peak stands in
  bool shared_in_groups = false;           // some shared blocks had lost their identity
  std::vector<std::int64_t> counted_keys;  // the shared blocks that count here and in no other process
};

// The CPU, or one card.
struct HostDevicePeak {
  std::array<std::int64_t, format::kGaugeCount> gauge_peaks{};
  Nanos time = 0;  // of the tensors' peak
  std::vector<PeakShare> shares;
  // A trace does not say when a process without an exit ended. This is the tensors' peak if none of those ever did.
  std::int64_t if_none_ended = 0;
  bool ends_assumed = false;  // the peak is higher than if each had ended at its last row
};

// `processes` are those of one host and boot.
absl::StatusOr<std::vector<HostDevicePeak>> FindHostPeaks(const Run& run, const std::vector<std::size_t>& processes,
                                                          Progress* progress);

}  // namespace memtrace
