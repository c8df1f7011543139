// A long job starts new workers in every epoch. This keeps their traces from filling the disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "shim/base/text.h"

namespace memtrace::shim {

inline constexpr std::size_t kMostFinishedWorkers = 256;

// Removes the oldest traces of this host's finished workers, until they are at most kMostFinishedWorkers and together
// fit in `room`. HOST.retired.json counts what went. Each new worker calls this before it starts its own trace.
void RetireWorkers(const Path& run_folder, std::string_view host, std::uint64_t room);

}  // namespace memtrace::shim
