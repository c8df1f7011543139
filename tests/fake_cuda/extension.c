// What C extensions do with CUDA: raw allocations, a pluggable allocator, and a profiler's subscription to CUPTI.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>

enum { kMiB = 1 << 20 };

void* runtime_malloc(size_t size) {
  void* address = NULL;
  return cudaMalloc(&address, size) == cudaSuccess ? address : NULL;
}

int runtime_free(void* address) { return cudaFree(address) != cudaSuccess; }

CUdeviceptr driver_malloc(size_t size) {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, size) == CUDA_SUCCESS ? address : 0;
}

int driver_free(CUdeviceptr address) { return cuMemFree(address) != CUDA_SUCCESS; }

// As NCCL does: two pieces end to end, the first of them mapped a second time, then unmapped in one call.
int map_and_unmap(size_t piece) {
  CUmemAllocationProp properties = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
  CUmemGenericAllocationHandle first = 0;
  CUmemGenericAllocationHandle second = 0;
  CUdeviceptr address = 0;
  return cuMemAddressReserve(&address, 3 * piece, 0, 0, 0) || cuMemCreate(&first, piece, &properties, 0) ||
         cuMemCreate(&second, piece, &properties, 0) || cuMemMap(address, piece, 0, first, 0) ||
         cuMemMap(address + piece, piece, 0, first, 0) || cuMemMap(address + 2 * piece, piece, 0, second, 0) ||
         cuMemUnmap(address, 3 * piece) || cuMemRelease(first) || cuMemRelease(second);
}

void* direct_alloc(size_t size, int device, cudaStream_t stream) {
  (void)device, (void)stream;
  return runtime_malloc(size);
}

void direct_free(void* address, size_t size, int device, cudaStream_t stream) {
  (void)size, (void)device, (void)stream;
  cudaFree(address);
}

// Cuts tensors from one 64 MiB pool, and never reuses them.
void* pool_alloc(size_t size, int device, cudaStream_t stream) {
  static char* pool;
  static size_t used;
  (void)device, (void)stream;
  if (pool == NULL) pool = runtime_malloc((size_t)64 * kMiB);
  if (size > (size_t)64 * kMiB - used) return NULL;
  used += size;
  return pool + used - size;
}

void pool_free(void* address, size_t size, int device, cudaStream_t stream) {
  (void)address, (void)size, (void)device, (void)stream;
}

int profiler_callbacks;

static void CUPTIAPI count(void* data, CUpti_CallbackDomain domain, CUpti_CallbackId call, const void* event) {
  (void)data, (void)domain, (void)call, (void)event;
  ++profiler_callbacks;
}

int profiler_subscribe(void) {
  CUpti_SubscriberHandle handle = NULL;
  return cuptiSubscribe(&handle, count, NULL) || cuptiEnableDomain(1, handle, CUPTI_CB_DOMAIN_DRIVER_API);
}
