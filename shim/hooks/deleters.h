// Ways to hear of a DataPtr's release.
#pragma once

#include "shim/abi/torch.h"

namespace memtrace::shim {

// A deleter that reports the free of its argument and then calls `real`. It is the same for the same `real`, and needs
// nothing in the DataPtr: raw_deallocate and copy-on-write depend on both. Null if there are too many.
torch::Deleter ReportingDeleter(torch::Deleter real);

// Replaces the context and the deleter, so that `on_release(data)` is called first. For a DataPtr whose context is
// not its data. False if there is no memory.
bool WatchRelease(torch::DataPtr& pointer, void (*on_release)(const void* data));

// A DataPtr as it was before either of the above.
torch::DataPtr Original(torch::DataPtr pointer);

}  // namespace memtrace::shim
