// Each device's categories at a few hundred instants.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/replay/events.h"

namespace memtrace {

// Samples at even ticks, twice as far apart whenever it is full.
class CategoryTimeline {
 public:
  [[nodiscard]] bool Due(Instant now) const { return now.tick >= next_tick_; }
  // Starts a sample, with every device empty.
  void Begin(Instant now);
  void Set(int device, const CategoryBytes& bytes);

  // Corrects the samples that a live block is in, once its fate has shown what it is.
  void Move(const Block& block, Category from, Category to) {
    if (from != to && !instants_.empty() && block.born.tick <= instants_.back().tick) MoveInSamples(block, from, to);
  }

  [[nodiscard]] std::vector<CategoryPoint> Points(int device) const;

 private:
  void MoveInSamples(const Block& block, Category from, Category to);

  std::int64_t spacing_ = 1;
  std::int64_t next_tick_ = 0;
  std::vector<Instant> instants_;
  std::map<int, std::vector<CategoryBytes>> samples_;  // by device, then as `instants_`
};

}  // namespace memtrace
