// The life of a traced process: loading, meeting PyTorch, the first tensor, fork and exit.
#pragma once

#include "shim/tracer.h"

namespace memtrace::shim {

// Called when libc10 registers its first allocator. `in_library` is an address inside libc10.
void AttachTorch(const void* in_library);

// Starts the trace if there is none yet. `context`, which may be 0, helps to tell a worker from a main process.
void StartTraceSlow(const Section& section, Id context);
inline void StartTrace(const Section& section, Id context) {
  if (!tracer->progress.role_is_settled) [[unlikely]] {
    StartTraceSlow(section, context);
  }
}

// Records the process's memory. Releases the lock for a while.
void SampleMemory(const Section& section, Sampling sampling);

// Records that the interpreter is shutting down, if it has begun to. Releases the lock for a while.
void NoteShutdownSlow(const Section& section);
inline void NoteShutdown(const Section& section) {
  if (tracer->python.IsShuttingDown()) [[unlikely]] {
    NoteShutdownSlow(section);
  }
}

void FinishTrace(int status, format::ExitWay way);

}  // namespace memtrace::shim
