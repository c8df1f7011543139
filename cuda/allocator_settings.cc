#include "cuda/allocator_settings.h"

#include <cstdlib>

#include "format/oom_diagnosis.h"
#include "shim/base/text.h"
#include "shim/core/record.h"

namespace memtrace::cuda {

// PyTorch reads the first that is set, even to nothing, and ignores the other.
const char* SettingsVariable() {
  for (const char* name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (const char* value = std::getenv(name)) return *value != '\0' ? name : nullptr;
  }
  return nullptr;
}

[[gnu::noinline]] void RecordSettings() {
  const char* name = SettingsVariable();
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  if (value != nullptr) shim::RecordFact(format::kAllocatorSettingsFact, shim::Text<400>::Of(name, '=', value).view());
}

}  // namespace memtrace::cuda
