// Runs a command as a shell or an init would.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace memtrace {

struct ChildEnding {
  int status = 0;       // as a shell gives it: 128 + the signal, 127 if not found, 126 if it cannot be run
  int signal = 0;       // that killed it
  bool started = true;  // if not, the reason has been printed
};

// Passes signals on to the command until it ends, and reaps orphans meanwhile, as a container's first process must.
absl::StatusOr<ChildEnding> RunChild(std::vector<std::string> command);

}  // namespace memtrace
