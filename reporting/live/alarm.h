// Decides when a leak is sure enough, and its end near enough, to interrupt the user.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "reporting/model/live.h"

namespace memtrace {

// It points into the LiveRun that it was found in.
struct Threat {
  const LiveProcess* process = nullptr;
  const LiveDevice* device = nullptr;
  const Finding* leak = nullptr;
};

class Alarm {
 public:
  // Give it every refresh. Of the threats that have lasted long enough, it gives the one with the least time left.
  std::optional<Threat> Check(const LiveRun& run);

 private:
  std::map<std::string, Nanos> since_;  // how long the run was when each device's threat began
};

}  // namespace memtrace
