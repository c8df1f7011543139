// The shape of a device's tensors over a process's run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "reporting/model/time.h"

namespace memtrace {

struct Outline {
  Nanos from = 0;                   // the first event, or the end of a long idle time near the start
  Nanos to = 0;                     // likewise at the end
  std::vector<std::int64_t> highs;  // the highest level in each equal part of that time; empty without tensors

  [[nodiscard]] std::size_t ColumnAt(Nanos time) const {
    const double share = std::clamp(static_cast<double>(time - from) / static_cast<double>(to - from), 0.0, 1.0);
    return std::min(static_cast<std::size_t>(share * static_cast<double>(highs.size())), highs.size() - 1);
  }
};

}  // namespace memtrace
