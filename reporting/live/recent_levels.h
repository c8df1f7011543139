// The recent course of a process's levels, in bounded memory however long it runs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A level's range in each of a row of equal stretches of time. The stretches widen until the row covers about 25
// minutes, and from then on the oldest are dropped.
class RecentCourse {
 public:
  struct Stretch {
    std::int64_t low = -1;  // both are -1 where the trace has a gap
    std::int64_t high = -1;
  };

  void Add(Nanos time, std::int64_t level) {
    if (time >= end_) [[unlikely]] {
      RestUntil(time);
    }
    Stretch& last = stretches_.back();
    last = {last.low < 0 || level < last.low ? level : last.low, level > last.high ? level : last.high};
    level_ = level;
  }
  // The level has not changed since the last Add.
  void RestUntil(Nanos time);
  // What the level was from the last Add to the next is not known.
  void Interrupt() { level_ = -1; }

  [[nodiscard]] const std::vector<Stretch>& stretches() const { return stretches_; }
  [[nodiscard]] Nanos width() const { return width_; }
  [[nodiscard]] Nanos span() const { return width_ * std::ssize(stretches_); }

 private:
  void Widen();

  std::vector<Stretch> stretches_;
  Nanos width_ = 25'000'000;
  Nanos end_ = 0;  // of the last stretch
  std::int64_t level_ = -1;
};

// Stops following the tensors when Python begins to shut down, since it then frees them whatever the program did.
class RecentLevels final : public Observer {
 public:
  struct Device {
    RecentCourse tensors;
    std::int64_t live = 0;
    std::int64_t reserved = 0;
    std::int64_t ooms = 0;
    std::int64_t outside = 0;  // on a card: what the driver counts beyond this process's segments
  };

  explicit RecentLevels(const ProcessState& state) : state_(state) {}

  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override { Change(block, 1); }
  void OnFree(const Block& block) override { Change(block, -1); }
  void OnOom(const OomEvent& oom) override;
  void OnMemory(const MemorySample& sample) override;
  void OnDeviceMemory(int device, std::int64_t used, format::Unmapped unmapped) override;

  [[nodiscard]] const Device& On(int device) const { return devices_[device + 1]; }
  // The sizes of the shared blocks that it has, by their identity on the host.
  [[nodiscard]] std::map<std::int64_t, std::int64_t> SharedBlocks() const;
  // What the process takes of the host's memory and could not give back, and how much of that there is.
  [[nodiscard]] std::int64_t resident() const { return resident_; }
  [[nodiscard]] std::int64_t host_limit() const { return host_limit_; }

 private:
  struct Shared {
    std::int64_t size = 0;
    std::int64_t mappings = 0;
  };

  void Change(const Block& block, int sign);
  void CountShared(const Block& block, int sign);
  void Read(int device);

  const ProcessState& state_;
  std::vector<Device> devices_ = std::vector<Device>(format::kMaxCudaDevices + 1);
  absl::flat_hash_map<std::int64_t, Shared> shared_;
  std::int64_t resident_ = 0;
  std::int64_t host_limit_ = -1;
  std::optional<std::int64_t> private_bytes_;
};

}  // namespace memtrace
