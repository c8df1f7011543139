// The functions behind include/memtrace.h and the Python package.
#include <cstddef>
#include <cstdint>

#include "shim/base/own_stack.h"
#include "shim/base/pages.h"
#include "shim/base/redaction.h"
#include "shim/base/symbols.h"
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

// For dryrun/cuda/quick_exit.cc, which ends the process before our own handler for exit runs.
MEMTRACE_EXPORT void memtrace_mark_exit(int status) { FinishTrace(status, format::ExitWay::kExit); }

// These four serve the dry run: see dryrun/python/memtrace_dry_run/tracer.py.
MEMTRACE_EXPORT void memtrace_mark_fact(const char* name, const char* text) { RecordFact(name, text); }

MEMTRACE_EXPORT int memtrace_mark_unrecorded(int unrecorded) { return SetUnrecorded(unrecorded != 0) ? 1 : 0; }

MEMTRACE_EXPORT void memtrace_read_totals(int first, int last, DeviceTotals* totals) {
  *totals = TotalsOfDevices(first, last);
}

MEMTRACE_EXPORT std::uint64_t memtrace_read_survivors(std::uint64_t after, std::uint64_t until) {
  return CountSurvivorsOnCards(after, until);
}

// For the pytest plugin: writes a test's id without its secrets and returns the length, or 0 if it has none.
// `parameters` has a name and a value for each of `count`.
MEMTRACE_EXPORT std::size_t memtrace_mark_test_name(const char* id, const char* const* parameters, std::size_t count,
                                                    char* buffer, std::size_t size) {
  PageVector<format::NamedValue> named;
  for (std::size_t i = 0; i < count; ++i) named.Push({parameters[2 * i], parameters[(2 * i) + 1]});
  std::string_view name;
  OnOwnStack([&] { name = format::RedactTestId(id, {named.begin(), named.size()}, secret_values, {buffer, size}); });
  return name.data() == buffer ? name.size() : 0;
}

MEMTRACE_EXPORT std::size_t memtrace_trace_prefix(char* buffer, std::size_t size) {
  return FlushAndNameTrace({buffer, buffer != nullptr ? size : 0});
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace memtrace::shim
