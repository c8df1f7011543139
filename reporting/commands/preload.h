// The library as LD_PRELOAD needs it.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace memtrace {

// FindLibrary's path or, if it has a character that LD_PRELOAD cannot hold, one through a link that this makes.
absl::StatusOr<std::string> PreloadableLibrary();

}  // namespace memtrace
