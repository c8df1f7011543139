// The look that names layers. It finds every nn.Module and optimizer, gives each module its place in the outermost
// module's tree, and gives parameters, buffers, gradients and optimizer state to the module that they belong to.
#pragma once

namespace memtrace::shim {

// Does nothing unless there is something new to name. Call it at a safe point.
void NameLayers();

}  // namespace memtrace::shim
