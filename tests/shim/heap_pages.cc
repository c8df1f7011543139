// Stands in for shim/base/pages.cc, so that the sanitizers see each table's bounds and every move.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "shim/base/pages.h"

namespace memtrace::shim {

void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes) {
  void* moved = new_bytes != 0 ? std::calloc(new_bytes, 1) : nullptr;
  if (moved == nullptr && new_bytes != 0) return nullptr;
  if (moved != nullptr && pages != nullptr) std::memcpy(moved, pages, std::min(old_bytes, new_bytes));
  std::free(pages);
  return moved;
}

std::size_t OwnBytes() { return 0; }

}  // namespace memtrace::shim
