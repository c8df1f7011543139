// cuDNN's convolutions, norms and attention, without the arithmetic. Every graph gets one engine, which asks for no
// workspace: a real one's depends on the kernel that cuDNN picks on that very card.
#include <cstddef>
#include <cstdint>

#include "dryrun/cuda/listener.h"
#include "dryrun/cuda/stubs.h"

namespace {

// Numbers from cudnn_graph.h, which are the same in cuDNN 8 and 9.
constexpr int kHeuristicResults = 202;
constexpr int kChosenEngine = 300;
constexpr int kPlanEngine = 401;
constexpr int kEngineCount = 802;
constexpr int kTypeInt64 = 3;
constexpr int kTypeDescriptor = 15;
constexpr int kTypeChar = 24;
constexpr int kTypeInt32 = 23;

int NoBytes(std::size_t* size) {
  *size = 0;
  return 0;
}

}  // namespace

extern "C" {

int cudnnBackendCreateDescriptor(int /*type*/, void** descriptor) {
  *descriptor = fake_cuda::NewHandle();
  return 0;
}

int cudnnBackendGetAttribute(void* /*descriptor*/, int name, int type, std::int64_t room, std::int64_t* count,
                             void* values) {
  const bool is_number = type == kTypeInt64 || type == kTypeInt32;
  const bool has_one = is_number || (type == kTypeDescriptor &&
                                     (name == kHeuristicResults || name == kChosenEngine || name == kPlanEngine));
  if (count != nullptr) *count = has_one ? 1 : 0;
  if (values == nullptr || room < 1) return 0;
  if (type == kTypeInt64) *static_cast<std::int64_t*>(values) = name == kEngineCount ? 1 : 0;
  if (type == kTypeInt32) *static_cast<std::int32_t*>(values) = 0;
  if (type == kTypeChar) *static_cast<char*>(values) = '\0';
  return 0;
}

int cudnnBackendExecute() {
  fake_cuda::Tell(fake_cuda::Notice::kEstimated, "cudnn");
  return 0;
}

int cudnnGetStream(void* /*handle*/, void** stream) {
  *stream = nullptr;
  return 0;
}

using Any = const void*;

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Any, int, int, Any, Any, Any, Any, Any,
                                                             std::size_t* size) {
  return NoBytes(size);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Any, int, int, Any, Any, Any, Any, Any, Any, Any,
                                                      std::size_t* size) {
  return NoBytes(size);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Any, int, int, Any, Any, std::size_t* size) {
  return NoBytes(size);
}

}  // extern "C"

FAKE_CUDA_CREATES(cudnnCreate)
FAKE_CUDA_CREATES(cudnnCreateActivationDescriptor)
FAKE_CUDA_CREATES(cudnnCreateSpatialTransformerDescriptor)

FAKE_CUDA_SUCCEEDS(cudnnBackendDestroyDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnBackendFinalize)
FAKE_CUDA_SUCCEEDS(cudnnBackendSetAttribute)
FAKE_CUDA_SUCCEEDS(cudnnBatchNormalizationBackwardEx)
FAKE_CUDA_SUCCEEDS(cudnnBatchNormalizationForwardInference)
FAKE_CUDA_SUCCEEDS(cudnnBatchNormalizationForwardTrainingEx)
FAKE_CUDA_SUCCEEDS(cudnnDestroy)
FAKE_CUDA_SUCCEEDS(cudnnDestroyActivationDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnDestroySpatialTransformerDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetActivationDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetStream)
FAKE_CUDA_SUCCEEDS(cudnnSpatialTfGridGeneratorBackward)
FAKE_CUDA_SUCCEEDS(cudnnSpatialTfGridGeneratorForward)
FAKE_CUDA_SUCCEEDS(cudnnSpatialTfSamplerBackward)
FAKE_CUDA_SUCCEEDS(cudnnSpatialTfSamplerForward)

FAKE_CUDA_UNSUPPORTED(cudnnCreateCTCLossDescriptor)
FAKE_CUDA_UNSUPPORTED(cudnnCreateConvolutionDescriptor)
FAKE_CUDA_UNSUPPORTED(cudnnCreatePoolingDescriptor)
