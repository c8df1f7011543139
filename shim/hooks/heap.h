#pragma once

namespace memtrace::shim {

// Turns on the sampling of malloc and mmap. Until then their hooks only pass the call on.
void StartHeapSampling();

// False if the program's calls go to another library's malloc first.
bool CanSampleHeap();

}  // namespace memtrace::shim
