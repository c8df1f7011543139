// Hooks that show which storage belongs to a parameter, where autograd does not.
#include "shim/base/symbols.h"
#include "shim/core/record_graph.h"

#define SET_REQUIRES_GRAD "_ZN3c1010TensorImpl17set_requires_gradEb"
#define SET_DATA "_ZNK2at10TensorBase8set_dataERKS0_"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void(void*, bool)> real_set_requires_grad(SET_REQUIRES_GRAD);
MEMTRACE_SYMBOL Symbol<void(void* const*, void* const*)> real_set_data(SET_DATA);

}  // namespace

MEMTRACE_EXPORT void SetRequiresGrad(void*, bool) asm(SET_REQUIRES_GRAD);
MEMTRACE_EXPORT void SetData(void* const*, void* const*) asm(SET_DATA);

// nn.Parameter calls this also for frozen weights, which autograd never sees.
void SetRequiresGrad(void* tensor_impl, bool required) {
  real_set_requires_grad(tensor_impl, required);
  RecordRequiresGrad(tensor_impl);
}

// `parameter.data = ...`, which is how Module.to moves weights.
void SetData(void* const* tensor, void* const* data) {
  const bool was_parameter = IsParameter(*tensor);
  real_set_data(tensor, data);
  if (was_parameter) RecordMovedParameter(*tensor);
}

}  // namespace memtrace::shim
