// Work spread over the cores.
#pragma once

#include <cstddef>
#include <functional>

#include "absl/status/status.h"

namespace memtrace {

// A login node has hundreds of cores, and other users.
inline constexpr std::size_t kMaxThreads = 16;

// Calls `task` for each index below `count`. Gives the error of the lowest index, if any.
absl::Status ParallelFor(std::size_t count, const std::function<absl::Status(std::size_t)>& task,
                         std::size_t most_threads = kMaxThreads);

}  // namespace memtrace
