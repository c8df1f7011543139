// The rank of a process that has none in its environment, as under torch.multiprocessing.spawn.
#include <unistd.h>

#include <atomic>

#include "shim/base/symbols.h"
#include "shim/core/record.h"

#define MAKE_BACKEND "_ZN4c10d7BackendC2Eii"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void(void*, int, int)> real_make_backend(MAKE_BACKEND);

constinit std::atomic<int> pid_with_rank{0};

}  // namespace

MEMTRACE_EXPORT void MakeBackend(void*, int, int) asm(MAKE_BACKEND);

// The first group is the whole world. Later ones number their members afresh.
void MakeBackend(void* backend, int rank, int size) {
  real_make_backend(backend, rank, size);
  const int pid = getpid();
  if (rank < 0 || pid_with_rank.exchange(pid) == pid) return;
  RecordFact("rank", rank);
  RecordFact("world_size", size);
}

}  // namespace memtrace::shim
