// Compiles only if what the library declares of CUDA, in cuda/abi.h and in its hooks, matches NVIDIA's headers.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>

#include <cstddef>
#include <type_traits>

#include "cuda/abi.h"

namespace memtrace::cuda::abi {
namespace {

static_assert(kSuccess == cudaSuccess && kSuccess == CUDA_SUCCESS);
static_assert(kOutOfMemory == cudaErrorMemoryAllocation && kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNoDevice == cudaErrorNoDevice);
static_assert(kCuptiNotInitialized == CUPTI_ERROR_NOT_INITIALIZED);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kPoolReservedBytes == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
static_assert(kLocationIsDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kGraphReservedBytes == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
#if CUDA_VERSION >= 12020
static_assert(kLocationIsHost == CU_MEM_LOCATION_TYPE_HOST && kLocationIsHost + 1 == CU_MEM_LOCATION_TYPE_HOST_NUMA &&
              kLocationIsCurrentNode == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
#endif
static_assert(sizeof(Uuid) == sizeof(CUuuid));
static_assert(offsetof(AllocationProperties, location_type) == offsetof(CUmemAllocationProp, location.type));
static_assert(offsetof(AllocationProperties, location_id) == offsetof(CUmemAllocationProp, location.id));

// Whether a function returns a status and takes integers or pointers of these widths.
template <std::size_t... kWidths, typename Result, typename... Arguments>
constexpr bool Takes(Result (* /*function*/)(Arguments...)) {
  return sizeof(Result) == sizeof(Status) && ((sizeof(Arguments) == kWidths) && ...) &&  // NOLINT(bugprone-sizeof-*)
         ((std::is_integral_v<Arguments> || std::is_pointer_v<Arguments>)&&...);
}

static_assert(Takes<4>(cudaSetDevice) && Takes<8, 4>(cudaGetDeviceProperties) && Takes<8, 8>(cudaMemGetInfo));
static_assert(Takes<8, 8>(cudaMalloc) && Takes<8, 8, 4>(cudaMallocManaged) && Takes<8>(cudaFree));
static_assert(Takes<8, 8, 8>(cudaMallocAsync) && Takes<8, 8>(cudaFreeAsync) && Takes<8, 8>(cudaMemPoolTrimTo));
static_assert(Takes<8, 8, 4>(cudaHostAlloc) && Takes<8, 8>(cudaMallocHost) && Takes<8>(cudaFreeHost));
static_assert(Takes<8, 8, 4>(cudaHostRegister) && Takes<8>(cudaHostUnregister));
#if CUDART_VERSION >= 12050
static_assert(Takes<8, 8, 4, 8, 8>(cudaGetDriverEntryPointByVersion));
#endif
#if CUDART_VERSION < 13000
static_assert(Takes<8, 8, 8, 8>(cudaGetDriverEntryPoint));
#else
static_assert(Takes<8, 8, 8, 8>(cuptiSubscribe_v2));
#endif
static_assert(Takes<8, 8, 8, 8>(cuMemCreate) && Takes<8>(cuMemRelease));
static_assert(Takes<8, 8, 8, 8, 8>(cuMemMap) && Takes<8, 8>(cuMemUnmap));
static_assert(Takes<8>(cuDriverGetVersion) && Takes<8>(cuCtxGetDevice) && Takes<8, 4>(cuDeviceGetUuid_v2) &&
              Takes<8, 4, 4>(cuDeviceGetName));
static_assert(Takes<8, 4>(cuDeviceTotalMem_v2) && Takes<8, 8>(cuMemGetInfo_v2));
static_assert(Takes<8, 4>(cuDeviceGetDefaultMemPool) && Takes<8>(cuThreadExchangeStreamCaptureMode));
static_assert(Takes<8, 8, 8>(cuptiSubscribe) && Takes<8, 8>(cuptiActivityRegisterCallbacks));

}  // namespace
}  // namespace memtrace::cuda::abi
