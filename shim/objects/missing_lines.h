// The look that finds the user's lines where no file has them: behind the code that torch.compile generates, and in the
// cells of a notebook.
#pragma once

namespace memtrace::shim {

// Completes the frames that have appeared since the last time. Call it at a safe point.
void FindMissingLines();

}  // namespace memtrace::shim
