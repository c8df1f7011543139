// The small timeline of the text report.
#pragma once

#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// Two lines of bars for one of a host's or the run's devices. Where processes share it, it shows the highest and names
// it. Empty if the device has no tensors.
std::string RenderTimeline(const Report& report, const DeviceUsage& device, const Terminal& terminal);

}  // namespace memtrace
