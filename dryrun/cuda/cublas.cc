// cuBLAS without the arithmetic. Like the real one, a handle holds device memory that it takes straight from the
// driver.
#include <cstddef>

#include "dryrun/cuda/stubs.h"

extern "C" {

int cuMemAlloc_v2(void** address, std::size_t size);
int cuMemFree_v2(void* address);

int cublasCreate_v2(void** handle) {
  constexpr std::size_t kHandleBytes = std::size_t{4} << 20;
  constexpr int kAllocFailed = 3;
  return cuMemAlloc_v2(handle, kHandleBytes) == 0 ? 0 : kAllocFailed;
}

int cublasDestroy_v2(void* handle) { return cuMemFree_v2(handle); }

int cublasGetMathMode(void* /*handle*/, int* mode) { return *mode = 0; }
int cublasGetPointerMode_v2(void* /*handle*/, int* mode) { return *mode = 0; }

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/, void* /*c*/,
                                   void* /*d*/, void* /*preference*/, int /*wanted*/, void* /*results*/, int* found) {
  *found = 1;
  return 0;
}

}  // extern "C"

FAKE_CUDA_CREATES(cublasLtCreate)
FAKE_CUDA_CREATES(cublasLtMatmulDescCreate)
FAKE_CUDA_CREATES(cublasLtMatmulPreferenceCreate)
FAKE_CUDA_CREATES(cublasLtMatrixLayoutCreate)

// One routine for each of the four number types.
#define FAKE_CUBLAS_ROUTINE(name)   \
  FAKE_CUDA_SUCCEEDS(cublasS##name) \
  FAKE_CUDA_SUCCEEDS(cublasD##name) FAKE_CUDA_SUCCEEDS(cublasC##name) FAKE_CUDA_SUCCEEDS(cublasZ##name)

FAKE_CUBLAS_ROUTINE(dot_v2)
FAKE_CUBLAS_ROUTINE(dotc_v2)
FAKE_CUBLAS_ROUTINE(dotu_v2)
FAKE_CUBLAS_ROUTINE(gelsBatched)
FAKE_CUBLAS_ROUTINE(gemmStridedBatched)
FAKE_CUBLAS_ROUTINE(gemm_v2)
FAKE_CUBLAS_ROUTINE(gemv_v2)
FAKE_CUBLAS_ROUTINE(geqrfBatched)
FAKE_CUBLAS_ROUTINE(getrfBatched)
FAKE_CUBLAS_ROUTINE(getrsBatched)
FAKE_CUBLAS_ROUTINE(trsmBatched)
FAKE_CUBLAS_ROUTINE(trsm_v2)

FAKE_CUDA_SUCCEEDS(cublasDotEx)
FAKE_CUDA_SUCCEEDS(cublasGemmEx)
FAKE_CUDA_SUCCEEDS(cublasGemmStridedBatchedEx)
FAKE_CUDA_SUCCEEDS(cublasSgemmEx)
FAKE_CUDA_SUCCEEDS(cublasLtDestroy)
FAKE_CUDA_SUCCEEDS(cublasLtMatmul)
FAKE_CUDA_SUCCEEDS(cublasLtMatmulDescDestroy)
FAKE_CUDA_SUCCEEDS(cublasLtMatmulDescSetAttribute)
FAKE_CUDA_SUCCEEDS(cublasLtMatmulPreferenceDestroy)
FAKE_CUDA_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
FAKE_CUDA_SUCCEEDS(cublasLtMatrixLayoutDestroy)
FAKE_CUDA_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
FAKE_CUDA_SUCCEEDS(cublasSetMathMode)
FAKE_CUDA_SUCCEEDS(cublasSetPointerMode_v2)
FAKE_CUDA_SUCCEEDS(cublasSetSmCountTarget)
FAKE_CUDA_SUCCEEDS(cublasSetStream_v2)
FAKE_CUDA_SUCCEEDS(cublasSetWorkspace_v2)
