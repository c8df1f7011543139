// Tells a DataLoader's or a pool's worker from a main process, by the frames on its stack.
#pragma once

#include <cstdint>

#include "shim/trace/catalog.h"

namespace memtrace::shim {

enum class RoleClue : std::uint8_t {
  kNone,
  kHelper,  // multiprocessing's own set-up or queue code: a worker unless a later stack says otherwise
  kWorker,  // the loop of a DataLoader's or a pool's worker
  kMain,    // the target of any other multiprocessing.Process
};

// What a Python stack says about its process.
RoleClue RoleClueIn(const Catalog& catalog, Id stack);

}  // namespace memtrace::shim
