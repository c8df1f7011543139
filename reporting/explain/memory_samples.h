// Keeps a bounded, even selection of a process's memory samples.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "reporting/model/explanation.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// Malloc's figures count pages that were never touched, so each part is cut to what the earlier ones leave.
MemorySplit SplitMemory(const MemoryPoint& point);

class MemorySamples {
 public:
  explicit MemorySamples(const ProcessState& state) : state_(state) {}

  void OnOpening(const Opening& opening);
  void OnAlloc(const Block& block) { Count(block, block.size); }
  void OnFree(const Block& block) { Count(block, -block.size); }
  void OnMemory(const MemorySample& sample) { Add(sample, state_.now.time, tensors_); }

  // The split is that of the fullest sample, among those with malloc's figures if there are any.
  void Fill(ProcessMemory& memory) const;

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
  Series quick_;
  Series full_;  // with malloc's figures or private pages, which are measured less often
  std::optional<MemorySplit> split_;
};

}  // namespace memtrace
