// The life of a traced process: loading, meeting PyTorch, the first tensor, fork and exit. AttachTorch and FinishTrace
// are part of it, and are declared in record.h because hooks call them.
#pragma once

#include "shim/core/tracer.h"

namespace memtrace::shim {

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

}  // namespace memtrace::shim
