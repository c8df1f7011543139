// How analyses and exports follow a replay.
#pragma once

#include <cstdint>

#include "reporting/replay/events.h"

namespace memtrace {

// Gets one process's events in order, on one thread. At each call the ProcessState already includes the event, and has
// its time and thread. Blocks are of every kind and device. A reference is valid only during the call.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // Just before an opening replaces the live blocks: the last look at them.
  virtual void OnReloading() {}
  // After each file's opening, the first one too.
  virtual void OnOpening(const Opening& /*opening*/) {}

  virtual void OnAlloc(const Block& /*block*/) {}
  virtual void OnFree(const Block& /*block*/) {}

  // Saved for backward for the first time, at block.saved_at.
  virtual void OnSaved(const Block& /*block*/) {}
  // The graph is carried round a loop at `context`, from a node that is `age` old.
  virtual void OnCarry(ContextId /*context*/, Nanos /*age*/) {}
  // These bytes of the block are a parameter. A mapped block's ranges come again in each file.
  virtual void OnParameter(const Block& /*block*/, std::int64_t /*offset*/, std::int64_t /*size*/) {}
  // Calls nest, and an end may come without its beginning after a gap.
  virtual void OnBackwardBegin(ContextId /*context*/) {}
  virtual void OnBackwardEnd() {}

  virtual void OnOom(const OomEvent& /*oom*/) {}
  virtual void OnMemory(const MemorySample& /*sample*/) {}
  virtual void OnDeviceMemory(int /*device*/, std::int64_t /*used*/, std::int64_t /*capacity*/) {}

  virtual void OnStepMark() {}
  // A span that began in a gap has no OnRegionBegin, and one that ended in a gap no OnRegionEnd.
  virtual void OnRegionBegin(const Region& /*region*/) {}
  // Just before OnRegionEnd: gated bytes at the span's start, the most during it, and the most of those that it
  // allocated itself (or -1).
  virtual void OnRegionPeak(const Region& /*region*/, int /*device*/, std::int64_t /*start*/, std::int64_t /*peak*/,
                            std::int64_t /*own*/) {}
  virtual void OnRegionEnd(const Region& /*region*/) {}

  // The interpreter is about to free everything.
  virtual void OnShutdown() {}
  // Always last, whether or not the process reached its exit.
  virtual void OnEnd() {}
};

}  // namespace memtrace
