// The functions behind include/memtrace.h and the Python package.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shim/base/symbols.h"
#include "shim/context.h"
#include "shim/lifecycle.h"

namespace memtrace::shim {

struct RegionPeak {
  std::int64_t device;
  std::uint64_t start_bytes;
  std::uint64_t peak_bytes;
  std::uint64_t own_peak_bytes;
};

namespace {

// A mark can come before the first tensor, and before PyTorch is loaded.
bool Start(const Section& section) {
  if (section) StartTrace(section, tracer->python.readable() ? CurrentContext(section, {}) : 0);
  return section && section.recorder().started();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): C names
extern "C" {

MEMTRACE_EXPORT void memtrace_mark_step() {
  if (const Section section; Start(section)) section.recorder().MarkStep(section.thread());
}

MEMTRACE_EXPORT std::uint64_t memtrace_mark_region_begin(const char* name) {
  const Section section;
  return Start(section) ? section.recorder().BeginRegion(section.thread(), name != nullptr ? name : "") : 0;
}

MEMTRACE_EXPORT int memtrace_mark_region_end(std::uint64_t number, RegionPeak* peaks, int capacity) {
  const Section section;
  const std::optional<Region> region = section ? section.recorder().EndRegion(section.thread(), number) : std::nullopt;
  int count = 0;
  for (std::size_t device = 0; region && peaks != nullptr && device < kDeviceCount && count < capacity; ++device) {
    const Region::Levels& level = region->levels[device];
    if (level.peak != 0) peaks[count++] = {DeviceAt(device), level.start, level.peak, level.own_peak};
  }
  return count;
}

MEMTRACE_EXPORT std::size_t memtrace_trace_prefix(char* buffer, std::size_t size) {
  const Section section;
  if (!section) return 0;
  section.recorder().output().Flush();
  if (!section.recorder().output().is_open()) return 0;
  const Path prefix = section.recorder().series().Prefix();
  if (buffer != nullptr && size != 0)
    *std::copy_n(prefix.c_str(), std::min(size - 1, prefix.view().size()), buffer) = 0;
  return prefix.view().size();
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace memtrace::shim
