// The look that finds who holds each block, and writes that to the trace.
#pragma once

#include "shim/objects/safe_point.h"

namespace memtrace::shim {

// Does nothing unless one of the point's reasons calls for it.
void LookForHolders(const SafePoint& point);

}  // namespace memtrace::shim
