#pragma once

#include <cupti.h>

#include <span>

namespace memtrace::cuda::cupti {

// The driver calls that OnDriverCall knows.
std::span<const CUpti_CallbackId> MemoryCalls();

// Whether the callbacks have shown pages of expandable segments, which no hook sees in this release of torch.
bool SawSegments();

// CUPTI calls this on the thread of the driver call, where no CUDA call may be made. `get_device` is cuptiGetDeviceId.
void CUPTIAPI OnDriverCall(void* get_device, CUpti_CallbackDomain domain, CUpti_CallbackId call, const void* data);

}  // namespace memtrace::cuda::cupti
