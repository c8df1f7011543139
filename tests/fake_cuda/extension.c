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

// As NCCL makes the host's side of its buffers.
CUdeviceptr map_on_host(size_t size) {
  CUmemAllocationProp properties = {.location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = 0}};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  const int failed = cuMemCreate(&handle, size, &properties, 0) || cuMemAddressReserve(&address, size, 0, 0, 0) ||
                     cuMemMap(address, size, 0, handle, 0);
  return failed ? 0 : address;
}

int unmap(CUdeviceptr address, size_t size) { return cuMemUnmap(address, size) != CUDA_SUCCESS; }

// An allocator like vLLM's, whose memory can be taken away and put back while the addresses stay.
static struct Piece {
  CUdeviceptr address;
  size_t size;
  CUmemGenericAllocationHandle handle;
} pieces[16];
static int piece_count;

static int wake_piece(struct Piece* piece) {
  CUmemAllocationProp properties = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
  return cuMemCreate(&piece->handle, piece->size, &properties, 0) ||
         cuMemMap(piece->address, piece->size, 0, piece->handle, 0);
}

static int rest_piece(const struct Piece* piece) {
  return cuMemUnmap(piece->address, piece->size) || cuMemRelease(piece->handle);
}

void* engine_alloc(size_t size, int device, cudaStream_t stream) {
  (void)device, (void)stream;
  struct Piece* piece = &pieces[piece_count];
  piece->size = size;
  if (cuMemAddressReserve(&piece->address, size, 0, 0, 0) || wake_piece(piece)) return NULL;
  ++piece_count;
  return (void*)piece->address;  // NOLINT(performance-no-int-to-ptr)
}

void engine_free(void* address, size_t size, int device, cudaStream_t stream) {
  (void)size, (void)device, (void)stream;
  for (int i = 0; i < piece_count; ++i) {
    if (pieces[i].address == (CUdeviceptr)address) rest_piece(&pieces[i]);
  }
}

int engine_sleep(int index) { return rest_piece(&pieces[index]); }
int engine_wake(int index) { return wake_piece(&pieces[index]); }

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
