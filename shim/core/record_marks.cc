// The marks that a program makes itself: steps and regions.
#include <algorithm>
#include <utility>

#include "shim/base/own_stack.h"
#include "shim/core/context.h"
#include "shim/core/lifecycle.h"
#include "shim/core/record.h"

namespace memtrace::shim {
namespace {

// A mark that comes before the first tensor starts the trace.
bool Start(const Section& section) {
  if (section) StartTrace(section, tracer->python.readable() ? CurrentContext(section, {}) : 0);
  return section && section.recorder().started();
}

}  // namespace

void RecordStepMark() {
  if (const Section section; Start(section)) section.recorder().MarkStep(section.thread());
}

bool SetUnrecorded(bool unrecorded) { return std::exchange(this_thread.unrecorded, unrecorded); }

std::uint64_t RecordRegionBegin(std::string_view name) {
  const Section section;
  std::uint64_t number = 0;
  if (Start(section)) OnOwnStack([&] { number = section.recorder().BeginRegion(section.thread(), name); });
  return number;
}

std::size_t RecordRegionEnd(std::uint64_t number, std::span<RegionPeak> peaks) {
  const Section section;
  std::size_t count = 0;
  if (!section) return 0;
  OnOwnStack([&] {
    const std::optional<Region> region = section.recorder().EndRegion(section.thread(), number);
    for (std::size_t device = 0; region && device < kDeviceCount && count < peaks.size(); ++device) {
      const Region::Levels& level = region->levels[device];
      if (level.peak != 0) peaks[count++] = {DeviceAt(device), level.start, level.peak, level.own_peak};
    }
  });
  return count;
}

std::size_t FlushAndNameTrace(std::span<char> buffer) {
  const Section section;
  if (!section) return 0;
  section.recorder().output().Flush();
  section.recorder().Resume();
  if (!section.recorder().output().is_open()) return 0;
  std::size_t length = 0;
  OnOwnStack([&] {
    const Path prefix = section.recorder().series().Prefix();
    if (!buffer.empty()) *std::ranges::copy(Head(prefix.view(), buffer.size() - 1), buffer.begin()).out = 0;
    length = prefix.view().size();
  });
  return length;
}

}  // namespace memtrace::shim
