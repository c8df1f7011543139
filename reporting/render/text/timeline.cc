#include "reporting/render/text/timeline.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr std::array<const char*, 9> kBars = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr int kRows = 2;
constexpr int kLevels = 8 * kRows;
constexpr std::size_t kColumns = 60;

struct Shown {
  const ProcessReport* process = nullptr;
  const DeviceUsage* device = nullptr;
};

Shown Highest(const Report& report, const DeviceUsage& device) {
  Shown shown;
  for (const ProcessReport& process : report.processes) {
    if (!device.host.empty() && process.info.host != device.host) continue;
    for (const DeviceUsage& own : process.devices) {
      const bool same = device.uuid.empty() || own.uuid.empty() ? own.name == device.name : own.uuid == device.uuid;
      if (!same || own.outline.highs.empty() || own.peak.bytes == 0) continue;
      if (shown.device == nullptr || own.peak.bytes > shown.device->peak.bytes) shown = {&process, &own};
    }
  }
  return shown;
}

// Only the peak reaches the top, and only nothing is blank.
int Height(std::int64_t bytes, std::int64_t peak) {
  if (bytes <= 0) return 0;
  return std::max(1, static_cast<int>(static_cast<double>(bytes) / static_cast<double>(peak) * kLevels));
}

}  // namespace

std::string RenderTimeline(const Report& report, const DeviceUsage& device, const Terminal& terminal) {
  const auto [process, own] = Highest(report, device);
  if (own == nullptr) return "";
  const Outline& outline = own->outline;
  const std::size_t count = std::min({kColumns, outline.highs.size(), std::max<std::size_t>(terminal.width / 2, 10)});
  std::vector<std::int64_t> columns(count);
  for (std::size_t i = 0; i < outline.highs.size(); ++i) {
    std::int64_t& column = columns[i * count / outline.highs.size()];
    column = std::max(column, outline.highs[i]);
  }
  const std::array<std::string, kRows> labels = {
      absl::StrCat(FormatBytes(own->peak.bytes), report.processes.size() > 1 ? " in " + process->Label() : ""),
      absl::StrCat(FormatDuration(outline.to - outline.from), " from ",
                   FormatDuration(outline.from - report.StartOf(process->info.host)),
                   process->dropped_events > 0 ? ", with events missing" : "")};
  std::string text;
  for (int row = 0; row < kRows; ++row) {
    std::string bars;
    for (const std::int64_t bytes : columns) {
      bars += kBars[std::clamp(Height(bytes, own->peak.bytes) - 8 * (kRows - 1 - row), 0, 8)];
    }
    absl::StrAppend(&text, "  ", terminal.Paint(Ink::kCyan, bars), "  ", terminal.Paint(Ink::kDim, labels[row]), "\n");
  }
  return text;
}

}  // namespace memtrace
