// The most that the private pools of CUDA graphs and MemPools held. Pools that one stack made count as one.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "reporting/facts/sites/sites.h"
#include "reporting/model/card.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class PoolPeaks {
 public:
  explicit PoolPeaks(const ProcessState& state) : state_(state) {}

  // For a card's blocks of every kind.
  void Add(const Block& block);
  void Remove(const Block& block);
  // Starts again from the live blocks, and keeps the peaks.
  void Recount();

  // Largest first.
  std::vector<PoolPeak> Of(int device, Sites& sites) const;

 private:
  struct Sum {
    std::int64_t live = 0;
    std::int64_t peak = 0;

    void Change(std::int64_t bytes);
  };
  struct Pool {
    Sum reserved;
    Sum tensors;
  };
  struct Home {
    std::int64_t size;
    Pool* pool;
  };

  // Null for a segment of the ordinary pool, or a tensor in one.
  Pool* PoolOfSegment(const Block& segment);
  Pool* PoolOfTensor(const Block& tensor);

  const ProcessState& state_;
  std::map<std::tuple<int, format::PoolKind, StackId>, Pool> pools_;
  std::map<std::int64_t, Home> segments_;  // the private ones, by address, which is unique across a process's cards
};

}  // namespace memtrace
