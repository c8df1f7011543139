#pragma once

#include <cstdint>

#include "shim/tracer.h"

namespace memtrace::shim {

enum class NativeNeed : std::uint8_t {
  kNone,    // the Python stack will do
  kBlock,   // as MEMTRACE_NATIVE says
  kAlways,  // unless it says never
};

struct ContextRequest {
  int device = format::kCpuDevice;
  Kind kind = Kind::kOwned;
  std::uint8_t flags = 0;
  NativeNeed native = NativeNeed::kNone;
  std::uint64_t size = 0;
};

// The calling thread's stack and autograd state, as an id. It is 0 only when there is no memory.
// Taking a C++ stack can release the lock for a while.
Id CurrentContext(const Section& section, const ContextRequest& request);

}  // namespace memtrace::shim
