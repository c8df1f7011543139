// The functions behind include/memtrace.h and the Python package.
#include <cstddef>
#include <cstdint>

#include "format/secrets.h"
#include "shim/base/symbols.h"
#include "shim/base/text.h"
#include "shim/core/record.h"

namespace memtrace::shim {

// NOLINTBEGIN(readability-identifier-naming): C names
extern "C" {

MEMTRACE_EXPORT void memtrace_mark_step() { RecordStepMark(); }

MEMTRACE_EXPORT std::uint64_t memtrace_mark_region_begin(const char* name) {
  return RecordRegionBegin(name != nullptr ? name : "");
}

MEMTRACE_EXPORT int memtrace_mark_region_end(std::uint64_t number, RegionPeak* peaks, int capacity) {
  const std::size_t room = peaks != nullptr && capacity > 0 ? capacity : 0;
  return static_cast<int>(RecordRegionEnd(number, {peaks, room}));
}

// These two serve the dry run. Its facts end in a line of source, and its own tensors are not the job's.
MEMTRACE_EXPORT void memtrace_mark_fact(const char* name, const char* text, const char* source_line) {
  auto value = Text<768>::Of(text);
  format::RedactSource(source_line, [&value](std::string_view piece) { value.Add(piece); });
  RecordFact(name, value.view());
}

MEMTRACE_EXPORT int memtrace_mark_unrecorded(int unrecorded) { return SetUnrecorded(unrecorded != 0) ? 1 : 0; }

MEMTRACE_EXPORT std::size_t memtrace_trace_prefix(char* buffer, std::size_t size) {
  return FlushAndNameTrace({buffer, buffer != nullptr ? size : 0});
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace memtrace::shim
