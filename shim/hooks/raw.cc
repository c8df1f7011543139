// c10::alloc_cpu and free_cpu, for callers that go round the registry.
#include <cstddef>

#include "shim/base/symbols.h"
#include "shim/hooks/cpu_request.h"

#define ALLOC_CPU "_ZN3c109alloc_cpuEm"
#define FREE_CPU "_ZN3c108free_cpuEPv"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void*(std::size_t)> real_alloc(ALLOC_CPU);
MEMTRACE_SYMBOL Symbol<void(void*)> real_free(FREE_CPU);

[[gnu::noinline]] void* AllocateRaw(std::size_t size) {
  const CpuRequest request(size);
  void* data = real_alloc(size);
  request.Granted(data, [data] { real_free(data); });
  return data;
}

}  // namespace

MEMTRACE_EXPORT void* AllocCpu(std::size_t) asm(ALLOC_CPU);
MEMTRACE_EXPORT void FreeCpu(void*) asm(FREE_CPU);

[[gnu::hot]] void* AllocCpu(std::size_t size) { return reporter.allocating ? real_alloc(size) : AllocateRaw(size); }

[[gnu::hot]] void FreeCpu(void* data) {
  if (data != reporter.releasing && data != nullptr) reporter.reportMemoryUsage(data, -1, 0, 0, torch::kCpu);
  real_free(data);
}

}  // namespace memtrace::shim
