// Weights that stay in a mapped checkpoint, or in another owner's memory.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "reporting/replay/process_state.h"

namespace memtrace {

class MappedParameters {
 public:
  explicit MappedParameters(const ProcessState& state) : state_(state) {}

  void OnOpening(const Opening& opening);
  void OnParameter(const Block& block, std::int64_t offset, std::int64_t size);
  void OnFree(const Block& block);

  [[nodiscard]] std::int64_t BytesAt(int device, Instant at) const;

 private:
  struct Mapping {
    int device = format::kCpuDevice;
    std::int64_t born_tick = 0;
    std::int64_t freed_tick = 0;                  // 0 while it lives
    std::map<std::int64_t, std::int64_t> ranges;  // end by offset
  };

  void Retire(Mapping mapping);

  const ProcessState& state_;
  std::map<std::uint32_t, Mapping> live_;  // by Block::index
  std::vector<Mapping> freed_;
};

}  // namespace memtrace
