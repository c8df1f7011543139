// One screen of `memtrace watch`.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "reporting/model/live.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// One device of one process.
struct LiveRow {
  const LiveProcess* process = nullptr;
  const LiveDevice* device = nullptr;

  [[nodiscard]] std::string Key() const { return process->KeyOf(*device); }
};

// Those that have had a tensor or an OOM, cards first.
std::vector<LiveRow> RowsOf(const LiveRun& run);
// The row with the least time left, or else the fullest card. `rows` is not empty.
std::size_t MostUrgent(const std::vector<LiveRow>& rows);

struct FrameOptions {
  std::size_t width = 80;
  std::optional<std::size_t> height;  // without one, every row and finding is shown whole
  std::optional<std::size_t> chosen;  // the row whose curve, lines and layers are shown; by default the most urgent
  std::string footer;
};

// No line is wider than the frame, and all are terminal-safe.
std::vector<StyledLine> RenderFrame(const LiveRun& run, const FrameOptions& options);

}  // namespace memtrace
