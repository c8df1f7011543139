// A C++ extension, loaded with ctypes, that allocates and frees 64 bytes at a time without the GIL.
#include <c10/core/impl/alloc_cpu.h>
#include <unistd.h>

#include <atomic>

namespace {
std::atomic<int> rounds{0};
}

extern "C" void Churn(int count) {
  for (int i = 0; i < count; ++i) c10::free_cpu(c10::alloc_cpu(64));
}

extern "C" void AllocateForEver() {
  for (;; ++rounds) {
    Churn(1);
    usleep(20);
  }
}

extern "C" void WaitForAllocations() {
  while (rounds <= 100) usleep(1000);
}
