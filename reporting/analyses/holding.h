// Arithmetic on what was alive at one instant.
#pragma once

#include <cstdint>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A device's live tensors, in a form that is small enough to keep until the replay ends.
Snapshot SummedTensors(const ProcessState& state, int device);

// Sites with one id and line become one. Time, step and phase are those of the largest part.
Holding AddHoldings(const std::vector<const Holding*>& parts);

// Raises a holding to a level whose detail was dropped, putting the difference under Site::Unknown().
void PadHolding(Holding& holding, std::int64_t bytes);

}  // namespace memtrace
