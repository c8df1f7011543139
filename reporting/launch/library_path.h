// Where libmemtrace.so is.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace memtrace {

// The absolute path of the library that was built or installed with this executable.
absl::StatusOr<std::string> FindLibrary();

}  // namespace memtrace
