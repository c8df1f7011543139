#include "shim/process/role.h"

#include <array>
#include <string_view>

namespace memtrace::shim {
namespace {

struct Marker {
  std::string_view file;
  std::string_view function;
  RoleClue clue;
};

constexpr std::array<Marker, 11> kMarkers = {{
    {"/utils/data/_utils/worker.py", "_worker_loop", RoleClue::kWorker},
    {"/stateful_dataloader/worker.py", "_worker_loop", RoleClue::kWorker},
    {"/multiprocessing/pool.py", "worker", RoleClue::kWorker},
    {"/multiprocess/pool.py", "worker", RoleClue::kWorker},
    {"/concurrent/futures/process.py", "_process_worker", RoleClue::kWorker},
    {"/loky/process_executor.py", "_process_worker", RoleClue::kWorker},
    {"/_inductor/compile_worker/__main__.py", "<module>", RoleClue::kWorker},
    {"/multiprocessing/process.py", "_bootstrap", RoleClue::kMain},
    {"/multiprocessing/spawn.py", "_main", RoleClue::kHelper},
    {"/multiprocessing/forkserver.py", "main", RoleClue::kHelper},
    {"/multiprocessing/queues.py", "_feed", RoleClue::kHelper},
}};

}  // namespace

// The innermost marker decides: after fork, the outer frames are the parent's.
RoleClue RoleClueIn(const Catalog& catalog, Id stack) {
  for (; stack != 0; stack = catalog.ParentOf(stack)) {
    const Frame& frame = catalog.FrameOf(catalog.InnermostFrame(stack));
    for (const Marker& marker : kMarkers) {
      if (catalog.TextOf(frame.function) == marker.function && catalog.PathOf(frame.place).ends_with(marker.file)) {
        return marker.clue;
      }
    }
  }
  return RoleClue::kNone;
}

}  // namespace memtrace::shim
