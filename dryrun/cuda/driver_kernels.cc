// What Triton and PyTorch ask the driver in order to load and launch a kernel. No kernel runs.
#include <cuda.h>

#include "dryrun/cuda/listener.h"
#include "dryrun/cuda/machine.h"

namespace fake_cuda {
extern "C" {

CUresult cuFuncGetAttribute(int* pi, CUfunction_attribute attrib, CUfunction /*hfunc*/) {
  *pi = attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : attrib == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* numBlocks, CUfunction /*func*/, int /*blockSize*/,
                                                     size_t /*dynamicSMemSize*/) {
  *numBlocks = 2;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* numClusters, CUfunction /*func*/, const CUlaunchConfig* /*config*/) {
  *numClusters = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t* pvalue, CUlimit /*limit*/) {
  *pvalue = kMiB;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
    return static_cast<CUresult>(Unsupported("cuPointerGetAttribute"));
  *static_cast<CUdeviceptr*>(data) = ptr;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  const Range* range = machine.Containing(ptr);
  for (unsigned int index = 0; index < numAttributes; ++index) {
    if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      *static_cast<CUdeviceptr*>(data[index]) = ptr;
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *static_cast<unsigned int*>(data[index]) = range != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(data[index]) = range != nullptr ? range->device : 0;
    }
  }
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace fake_cuda
