// Keeps a bounded, even selection of a process's memory samples.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "reporting/model/memory.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// Malloc's figures count pages that were never touched, so each part is cut to what the earlier ones leave.
MemorySplit SplitMemory(const MemoryPoint& point);

class MemorySamples final : public Observer {
 public:
  explicit MemorySamples(const ProcessState& state) : state_(state) {}

  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override { Count(block, block.size); }
  void OnFree(const Block& block) override { Count(block, -block.size); }
  void OnMemory(const MemorySample& sample) override {
    rss_peak_ = std::max({rss_peak_, sample.rss_peak, sample.resident()});
    Add(sample, state_.now.time, tensors_);
  }

  // The split is that of the fullest sample, among those with malloc's figures if there are any.
  [[nodiscard]] ProcessMemory Summary() const;
  [[nodiscard]] std::int64_t rss_peak() const { return rss_peak_; }

 private:
  // Thinned by time, so that the few samples from before a gap last as long as the many after it.
  struct Series {
    std::vector<MemoryPoint> points;
    Nanos spacing = 0;

    void Add(const MemoryPoint& point);
  };

  void Add(const MemorySample& sample, Nanos time, std::int64_t tensors);
  void Count(const Block& block, std::int64_t bytes) {
    if (block.kind == format::Kind::kOwned && block.device == format::kCpuDevice) tensors_ += bytes;
  }

  const ProcessState& state_;
  std::int64_t tensors_ = 0;
  std::int64_t limit_ = -1;
  std::int64_t rss_peak_ = 0;
  Series quick_;
  Series full_;  // with malloc's figures or private pages, which are measured less often
  std::optional<MemorySplit> split_;
};

}  // namespace memtrace
