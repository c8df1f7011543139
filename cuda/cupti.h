// CUPTI's driver callbacks show the device memory of libraries that no hook sees: NCCL, cuBLAS and any other that links
// the runtime statically or calls the driver itself. Only a libcupti that the program has loaded is used.
#pragma once

#include "cuda/binaries.h"

namespace memtrace::cuda::cupti {

inline constexpr Library kCupti{"libcupti", "cuptiEnableCallback"};

// Subscribes, the first time, unless another tool wants CUPTI. Keeps errno. Call it only once a CUDA call has
// succeeded: without a working driver, every function of CUPTI 13.2 recurses until the stack overflows.
void Start();

// Unsubscribes for good, because another tool is about to use CUPTI. Keeps errno.
void GiveWay();

// Records, as a problem, why the callbacks are not running, if they are not.
void RecordGap();

}  // namespace memtrace::cuda::cupti
