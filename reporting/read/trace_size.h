// How much there is to read, for progress bars.
#pragma once

#include <cstdint>

#include "reporting/read/run.h"

namespace memtrace {

inline std::int64_t StoredBytes(const ProcessTrace& trace) {
  std::int64_t bytes = 0;
  for (const TraceFileEntry& file : trace.files) bytes += file.bytes;
  return bytes;
}

}  // namespace memtrace
