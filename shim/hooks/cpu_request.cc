#include "shim/hooks/cpu_request.h"

#include <cstdlib>
#include <cstring>

#include "shim/base/symbols.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void(const char*, int, const char*, const char*, const void*)> throw_enforce_not_met(
    "_ZN3c1018ThrowEnforceNotMetEPKciS1_S1_PKv");

}  // namespace

// Tools that retry with a smaller batch look for c10's own words in the message.
void ThrowAtLimit(std::size_t size) {
  reporter.refused = true;
  reporter.reportOutOfMemory(static_cast<std::int64_t>(size), 0, 0, torch::kCpu);
  reporter.refused = false;
  const auto message = Text<256>::Of("DefaultCPUAllocator: can't allocate memory: you tried to allocate ", size,
                                     " bytes. Error code 12 (Cannot allocate memory): MEMTRACE_LIMIT is ",
                                     Bytes{CurrentSettings().limit.value_or(0)});
  throw_enforce_not_met("memtrace", 0, "within MEMTRACE_LIMIT", message.c_str(), nullptr);
  std::abort();
}

// A value with every bit set is a NaN in float64, float32, float16, bfloat16 and most 8-bit floats.
void FillNewStorage(void* data, std::size_t size) {
  std::memset(data, CurrentSettings().fill == format::Fill::kNan ? 0xff : 0, size);
}

}  // namespace memtrace::shim
