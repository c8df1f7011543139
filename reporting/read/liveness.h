// Whether the process that writes a trace is still there, as far as this machine can tell.
#pragma once

#include <cstdint>
#include <vector>

#include "reporting/model/process_info.h"

namespace memtrace {

// A pid is used again, and its start time tells its users apart.
struct LocalProcess {
  std::int64_t pid = 0;
  std::int64_t start_ticks = 0;

  [[nodiscard]] bool alive() const;
  auto operator<=>(const LocalProcess&) const = default;
};

// False for a process of another host, boot or container, whose pid means nothing here.
bool IsLocal(const ProcessInfo& info);
bool IsRunning(const ProcessInfo& info);

// The living ancestors of a local process that have the library loaded, such as torchrun's agent or a shell script.
// They leave no trace, and may start further processes. An ancestor of the caller is left out, since it waits for the
// caller.
std::vector<LocalProcess> LaunchersOf(const ProcessInfo& info);

}  // namespace memtrace
