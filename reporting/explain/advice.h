// Ways to lower a device's peak, each given only where the trace shows what it would save.
#pragma once

#include "reporting/explain/categorizer.h"
#include "reporting/explain/kept_graphs.h"
#include "reporting/model/report.h"
#include "reporting/sites/sites.h"

namespace memtrace {

// Adds findings of the kind "peak". Leaks must be among the process's findings already.
void Advise(const DeviceUsage& device, Categorizer& categorizer, const KeptGraphs& graphs, Sites& sites,
            ProcessReport& process);

}  // namespace memtrace
