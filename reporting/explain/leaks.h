// Findings about tensors that pile up with the steps.
#pragma once

#include <span>

#include "reporting/explain/categorizer.h"
#include "reporting/explain/kept_graphs.h"
#include "reporting/explain/loops.h"
#include "reporting/explain/survivors.h"
#include "reporting/model/report.h"
#include "reporting/sites/sites.h"

namespace memtrace {

struct LeakEvidence {
  std::span<const Loop> loops;
  const Survivors& survivors;
  const KeptGraphs& graphs;
  Categorizer& categorizer;
};

// Adds one finding for each site and device. Needs `process.memory` for the room that is left.
void FindLeaks(const LeakEvidence& evidence, Sites& sites, ProcessReport& process);

// Fills in what heap samples and kept graphs say about the place of memory outside tensors.
void PlaceOutsideMemory(const LeakEvidence& evidence, Sites& sites, ProcessMemory& memory);

}  // namespace memtrace
