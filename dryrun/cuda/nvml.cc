// The part of NVML that PyTorch uses to count cards and to word its out-of-memory message.
#include "dryrun/cuda/machine.h"
#include "dryrun/cuda/stubs.h"

extern "C" {

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = fake_cuda::Machine::Get().installed;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus*/, void** device) {
  *device = fake_cuda::NewHandle();
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count, void* /*processes*/) {
  *count = 0;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** device) {
  *device = fake_cuda::NewHandle();
  return 0;
}

// Triton works a card's peak arithmetic out from its clock.
int nvmlDeviceGetMaxClockInfo(void* /*device*/, int /*clock*/, unsigned* megahertz) {
  *megahertz = 1410;
  return 0;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) { return cuDriverGetVersion(version); }

}  // extern "C"

FAKE_CUDA_SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
FAKE_CUDA_SUCCEEDS(nvmlInit)
FAKE_CUDA_SUCCEEDS(nvmlInit_v2)
FAKE_CUDA_SUCCEEDS(nvmlShutdown)

// 3 is NVML's "not supported".
FAKE_CUDA_RETURNS(3, nvmlDeviceGetNvLinkRemoteDeviceType)
FAKE_CUDA_RETURNS(3, nvmlDeviceGetNvLinkRemotePciInfo_v2)
