// Weights that stay in a mapped checkpoint, or in another owner's memory.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class MappedParameters final : public Observer {
 public:
  explicit MappedParameters(const ProcessState& state) : state_(state) {}

  void OnPreamble(const Preamble& preamble) override;
  void OnParameter(const Block& block, std::int64_t offset, std::int64_t size) override;
  void OnFree(const Block& block) override {
    if (block.gauge() == format::Gauge::kBorrowed && !block.grouped) Retire(block.index);
  }

  [[nodiscard]] std::int64_t BytesAt(int device, Instant at) const;

 private:
  struct Mapping {
    int device = format::kCpuDevice;
    std::int64_t born_tick = 0;
    std::int64_t freed_tick = 0;                  // 0 while it lives
    std::map<std::int64_t, std::int64_t> ranges;  // end by offset
  };

  void Retire(std::uint32_t index);

  const ProcessState& state_;
  std::map<std::uint32_t, Mapping> live_;  // by Block::index
  std::vector<Mapping> freed_;
};

}  // namespace memtrace
