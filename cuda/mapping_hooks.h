// Expandable segments are mapped through driver functions that libc10_cuda asks the runtime for by name.
#pragma once

#include <string_view>

namespace memtrace::cuda {

// What to hand out in place of the driver's `function`: a hook, or the function itself.
void* WrapDriverFunction(std::string_view name, void* function);

}  // namespace memtrace::cuda
