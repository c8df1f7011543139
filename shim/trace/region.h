#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "shim/base/pages.h"
#include "shim/base/text.h"
#include "shim/trace/ledger.h"

namespace memtrace::shim {

// A span that the program labelled, with the bytes of the process's own tensors on each device during it.
struct Region {
  struct Levels {
    std::uint64_t start;
    std::uint64_t peak;
    std::uint64_t own;  // of the blocks made since the span began
    std::uint64_t own_peak;
  };

  void OnAlloc(const Block& block, std::uint64_t live) {
    Levels& level = levels[DeviceIndex(block.device)];
    level.peak = std::max(level.peak, live);
    level.own += block.size;
    level.own_peak = std::max(level.own_peak, level.own);
  }

  void OnFree(const Block& block) {
    if (block.birth > begin_time) levels[DeviceIndex(block.device)].own -= block.size;
  }

  std::uint64_t number = 0;
  std::uint64_t begin_time = 0;
  std::array<Levels, kDeviceCount> levels{};
  Text<4096> name;
};

}  // namespace memtrace::shim
