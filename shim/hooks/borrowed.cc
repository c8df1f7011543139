// Storage over another owner's memory: from_numpy, frombuffer, DLPack and from_blob all end in TensorMaker.
#include <atomic>

#include "shim/base/symbols.h"
#include "shim/core/record.h"
#include "shim/hooks/deleters.h"

#define MAKE_TENSOR "_ZN2at11TensorMaker11make_tensorEv"
#define WITH_FUNCTION "_ZN3c1029InefficientStdFunctionContext11makeDataPtrEPvSt8functionIFvS1_EENS_6DeviceE"
#define WITH_FUNCTION_REFERENCE "_ZN3c1029InefficientStdFunctionContext11makeDataPtrEPvRKSt8functionIFvS1_EENS_6DeviceE"

namespace memtrace::shim {
namespace {

using torch::DataPtr;
using MakeDataPtr = DataPtr*(DataPtr*, void*, void*, torch::Device);

MEMTRACE_SYMBOL Symbol<void**(void**, void*)> real_make_tensor(MAKE_TENSOR);
MEMTRACE_SYMBOL Symbol<MakeDataPtr> real_with_function(WITH_FUNCTION);
MEMTRACE_SYMBOL Symbol<MakeDataPtr> real_with_function_reference(WITH_FUNCTION_REFERENCE);

// The deleter of every DataPtr that calls a std::function. Nothing looks inside such a context, so it can be replaced.
constinit std::atomic<torch::Deleter> function_deleter{nullptr};

DataPtr* NoteDeleter(DataPtr* pointer) {
  function_deleter.store(pointer->deleter, std::memory_order_relaxed);
  return pointer;
}

void Borrow(torch::Storage& storage) {
  DataPtr& pointer = storage.pointer;
  const std::optional<int> device = torch::OrdinalOf(pointer.device);
  if (!device || *device >= format::kMaxCudaDevices || storage.size == 0 || storage.size > format::kLargestInteger)
    return;
  if (pointer.context != nullptr && pointer.deleter != function_deleter.load(std::memory_order_relaxed)) {
    if (FindBlock(Gauge::kTensors, pointer.data)) return;
    RecordProblem(format::Severity::kUnseen,
                  "Borrowed storage with a context of its own (at::for_blob(...).context(...)) is not counted.");
  } else if (WatchRelease(pointer, RecordReturn)) {
    RecordBorrow(*device, pointer.data, storage.size);
  }
}

}  // namespace

MEMTRACE_EXPORT void** MakeTensor(void**, void*) asm(MAKE_TENSOR);
MEMTRACE_EXPORT MakeDataPtr WithFunction asm(WITH_FUNCTION);
MEMTRACE_EXPORT MakeDataPtr WithFunctionReference asm(WITH_FUNCTION_REFERENCE);

// No other thread has the new storage yet. A maker starts with its data's address, which confirms the layout.
void** MakeTensor(void** tensor, void* maker) {
  const auto* data = Load<const void*>(maker);
  real_make_tensor(tensor, maker);
  torch::Storage* storage = torch::StorageOf(*tensor);
  if (storage != nullptr && data != nullptr && storage->pointer.data == data) Borrow(*storage);
  return tensor;
}

DataPtr* WithFunction(DataPtr* result, void* data, void* function, torch::Device device) {
  return NoteDeleter(real_with_function(result, data, function, device));
}

DataPtr* WithFunctionReference(DataPtr* result, void* data, void* function, torch::Device device) {
  return NoteDeleter(real_with_function_reference(result, data, function, device));
}

}  // namespace memtrace::shim
