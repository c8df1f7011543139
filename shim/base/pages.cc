#include "shim/base/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace memtrace::shim {
namespace {

constinit std::atomic<std::size_t> own_bytes{0};

}  // namespace

// System calls, because mmap and munmap are among the shim's hooks.
void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes) {
  long result = 0;
  if (new_bytes == 0) {
    result = syscall(SYS_munmap, pages, old_bytes);
  } else if (old_bytes == 0) {
    result = syscall(SYS_mmap, nullptr, new_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  } else {
    result = syscall(SYS_mremap, pages, old_bytes, new_bytes, MREMAP_MAYMOVE);
  }
  if (result == -1) return nullptr;
  own_bytes.fetch_add(new_bytes - old_bytes, std::memory_order_relaxed);
  return reinterpret_cast<void*>(result);
}

std::size_t OwnBytes() { return own_bytes.load(std::memory_order_relaxed); }

}  // namespace memtrace::shim
