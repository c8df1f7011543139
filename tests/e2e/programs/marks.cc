// Uses memtrace.h around c10's allocator, and prints a region's figures.
#include <cinttypes>
#include <cstddef>
#include <cstdio>

#include "memtrace.h"

// As in c10/core/impl/alloc_cpu.h, which takes seconds to compile.
namespace c10 {
void* alloc_cpu(std::size_t size);  // NOLINT(readability-identifier-naming)
void free_cpu(void* data);          // NOLINT(readability-identifier-naming)
}  // namespace c10

int main() {
  void* weights = c10::alloc_cpu(4096);
  for (int step = 0; step < 3; ++step) {
    const memtrace::ScopedRegion train("train");
    c10::free_cpu(c10::alloc_cpu(1024));
    memtrace_step();
  }
  const uint64_t eval = memtrace_region_begin("eval");
  c10::free_cpu(weights);
  c10::free_cpu(c10::alloc_cpu(8192));
  memtrace_region_peak peak = {};
  const int devices = memtrace_region_end(eval, &peak, 1);
  std::printf("[%d, %" PRId64 ", %" PRIu64 ", %" PRIu64 ", %" PRIu64 "]\n", devices, peak.device, peak.start_bytes,
              peak.peak_bytes, peak.own_peak_bytes);
}
