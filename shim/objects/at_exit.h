// Python's atexit: the last safe point of a program, and a holder that no object refers to.
#pragma once

#include "shim/objects/interpreter.h"
#include "shim/objects/visitor.h"

namespace memtrace::shim {

// Has atexit call `function`. This creates the only Python object of memtrace's, and leaves the collector's count as it
// was. Call it once, at a safe point and after FindCollector.
void CallAtExit(void (*function)());

// The functions and arguments that atexit keeps.
void ForEachAtExitObject(Visitor<void(Object)> visit);

}  // namespace memtrace::shim
