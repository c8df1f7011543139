// Where a look at Python's objects can run: a point at which the calling thread already holds the GIL, and at which
// Python could have started a collection, so that every object is fit to be read.
//
// There are three. PyTorch wraps an operator's result in a Python object, it turns a C++ exception into Python's, and
// atexit calls us. The first two come on whichever thread uses PyTorch, at the same place in every run. That is why
// Py_AddPendingCall is not used: it serves the main thread alone, which may be waiting in join() or select().
#pragma once

#include "shim/core/record_looks.h"
#include "shim/objects/interpreter.h"

namespace memtrace::shim {

// What a look is told.
struct SafePoint {
  bool Wants(Look look) const { return (wanted & static_cast<std::uint32_t>(look)) != 0; }

  std::uint32_t wanted = 0;
  Object result = nullptr;  // the tensor that an operator is about to return, which no variable has yet
};

// Takes the looks that are wanted, on the library's own stack and without its lock. `result` may be null.
void AtSafePoint(Object result, const void* result_impl);

}  // namespace memtrace::shim
