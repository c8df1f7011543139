// Stands in for shim/hooks/heap.cc, whose malloc would replace the sanitizers' own.
#include "shim/hooks/heap.h"

namespace memtrace::shim {

void StartHeapSampling() {}
bool CanSampleHeap() { return false; }

}  // namespace memtrace::shim
