#include "shim/hooks/storage_marks.h"

#include "shim/base/symbols.h"
#include "shim/context.h"
#include "shim/hooks/torch_abi.h"

#define SET_REQUIRES_GRAD "_ZN3c1010TensorImpl17set_requires_gradEb"
#define SET_DATA "_ZNK2at10TensorBase8set_dataERKS0_"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void(void*, bool)> real_set_requires_grad(SET_REQUIRES_GRAD);
MEMTRACE_SYMBOL Symbol<void(void* const*, void* const*)> real_set_data(SET_DATA);

// Calls `use(recorder, address, size)` under the lock.
template <typename Use>
void WithStorage(const void* tensor_impl, Use use) {
  const torch::Storage* storage = torch::StorageOf(tensor_impl);
  if (storage == nullptr || storage->pointer.data == nullptr) return;
  if (const Section section; section) {
    use(section.recorder(), reinterpret_cast<std::uintptr_t>(storage->pointer.data), storage->size);
  }
}

bool IsMakingParameter() {
  const Section section;
  const Id context = section ? CurrentContext(section, {}) : 0;
  if (context == 0) return false;
  const Catalog& catalog = section.recorder().catalog();
  const Id stack = catalog.ContextOf(context).stack;
  return stack != 0 &&
         catalog.PathOf(catalog.FrameOf(catalog.InnermostFrame(stack)).place).ends_with("/nn/parameter.py");
}

}  // namespace

void MarkParameter(const void* tensor_impl) {
  WithStorage(tensor_impl, [](Recorder& recorder, std::uintptr_t address, std::uint64_t size) {
    recorder.MarkParameter(address, size);
  });
}

[[gnu::hot]] void MarkSaved(const void* tensor_impl, Id context) {
  WithStorage(tensor_impl, [context](Recorder& recorder, std::uintptr_t address, std::uint64_t /*size*/) {
    if (Block* block = recorder.FindStorage(address)) recorder.MarkSaved(*block, context);
  });
}

MEMTRACE_EXPORT void SetRequiresGrad(void*, bool) asm(SET_REQUIRES_GRAD);
MEMTRACE_EXPORT void SetData(void* const*, void* const*) asm(SET_DATA);

// nn.Parameter calls this also for frozen weights, which autograd never sees.
void SetRequiresGrad(void* tensor_impl, bool required) {
  real_set_requires_grad(tensor_impl, required);
  if (IsMakingParameter()) MarkParameter(tensor_impl);
}

// `parameter.data = ...`, which is how Module.to moves weights.
void SetData(void* const* tensor, void* const* data) {
  bool was_parameter = false;
  WithStorage(*tensor, [&was_parameter](Recorder& recorder, std::uintptr_t address, std::uint64_t /*size*/) {
    was_parameter = recorder.IsParameter(address);
  });
  real_set_data(tensor, data);
  if (was_parameter) MarkParameter(*tensor);
}

}  // namespace memtrace::shim
