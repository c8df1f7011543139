// Work spread over the cores.
#pragma once

#include <cstddef>
#include <functional>

#include "absl/status/status.h"

namespace memtrace {

// Calls `task` for each index below `count`. Gives the error of the lowest index, if any.
absl::Status ParallelFor(std::size_t count, const std::function<absl::Status(std::size_t)>& task);

}  // namespace memtrace
