#pragma once

#include <cupti.h>

#include <span>

namespace memtrace::cuda::cupti {

// The driver calls that OnDriverCall knows.
std::span<const CUpti_CallbackId> MemoryCalls();

// CUPTI calls this on the thread of the driver call, where no CUDA call may be made. `get_device` is cuptiGetDeviceId.
void CUPTIAPI OnDriverCall(void* get_device, CUpti_CallbackDomain domain, CUpti_CallbackId call, const void* data);

}  // namespace memtrace::cuda::cupti
