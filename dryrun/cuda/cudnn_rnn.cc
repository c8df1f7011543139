// cuDNN's recurrent networks. PyTorch lays its parameters out by the answers given here, so those are exact. The
// sizes of the workspace and of what is kept for backward are estimates, since NVIDIA publishes no formula.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "dryrun/cuda/listener.h"
#include "dryrun/cuda/stubs.h"

namespace {

// Numbers from cudnn_adv.h and cudnn_graph.h.
constexpr int kLstm = 2;
constexpr int kGru = 3;
constexpr int kTraining = 1;

std::size_t BytesOf(int type) { return type == 0 ? 4 : type == 1 ? 8 : 2; }

struct Tensor {
  int type = 0;
  int rank = 0;
  std::array<int, 8> sizes{};
};

struct Sequences {
  std::size_t positions = 0;  // the longest length times the batch
};

// A "layer" here is one direction of one layer. Its matrices come first, and the biases of all layers last.
struct Network {
  [[nodiscard]] int InputOf(int layer) const { return layer < directions ? input : directions * output; }
  [[nodiscard]] int Matrices() const { return 2 * gates + (output != hidden ? 1 : 0); }

  // The input's gates, then the state's, then the projection.
  [[nodiscard]] std::array<int, 2> Shape(int layer, int matrix) const {
    if (matrix == 2 * gates) return {output, hidden};
    return {hidden, matrix < gates ? InputOf(layer) : output};
  }

  // In elements.
  [[nodiscard]] std::size_t MatrixOffset(int layer, int matrix) const {
    std::size_t offset = 0;
    for (int index = 0; index < layer * Matrices() + matrix; ++index) {
      const auto [rows, columns] = Shape(index / Matrices(), index % Matrices());
      offset += static_cast<std::size_t>(rows) * columns;
    }
    return offset;
  }

  [[nodiscard]] std::size_t BiasOffset(int layer, int matrix) const {
    return MatrixOffset(layers, 0) + static_cast<std::size_t>(layer * 2 * gates + matrix) * hidden;
  }

  int type = 0;
  int gates = 1;
  int directions = 1;
  int input = 0;
  int hidden = 0;
  int output = 0;
  int layers = 0;
};

template <typename Descriptor>
int Create(Descriptor** descriptor) {
  *descriptor = new Descriptor;
  return 0;
}

template <typename Descriptor>
int Destroy(Descriptor* descriptor) {
  delete descriptor;
  return 0;
}

}  // namespace

// The descriptors are opaque to the caller, but these functions must have external linkage.
extern "C" {

int cudnnCreateTensorDescriptor(void** tensor) { return Create(reinterpret_cast<Tensor**>(tensor)); }
int cudnnCreateFilterDescriptor(void** tensor) { return Create(reinterpret_cast<Tensor**>(tensor)); }
int cudnnCreateRNNDescriptor(void** network) { return Create(reinterpret_cast<Network**>(network)); }
int cudnnCreateRNNDataDescriptor(void** data) { return Create(reinterpret_cast<Sequences**>(data)); }
int cudnnDestroyTensorDescriptor(void* tensor) { return Destroy(static_cast<Tensor*>(tensor)); }
int cudnnDestroyFilterDescriptor(void* tensor) { return Destroy(static_cast<Tensor*>(tensor)); }
int cudnnDestroyRNNDescriptor(void* network) { return Destroy(static_cast<Network*>(network)); }
int cudnnDestroyRNNDataDescriptor(void* data) { return Destroy(static_cast<Sequences*>(data)); }

int cudnnGetTensorNdDescriptor(const void* descriptor, int room, int* type, int* rank, int* sizes, int* strides) {
  const auto& tensor = *static_cast<const Tensor*>(descriptor);
  *type = tensor.type;
  *rank = tensor.rank;
  for (int index = std::min(room, tensor.rank) - 1, stride = 1; index >= 0; stride *= sizes[index--]) {
    sizes[index] = tensor.sizes[index];
    strides[index] = stride;
  }
  return 0;
}

int cudnnSetRNNDescriptor_v8(void* descriptor, int /*algorithm*/, int cell, int /*biases*/, int bidirectional,
                             int /*input_mode*/, int type, int /*precision*/, int /*math*/, int input, int hidden,
                             int projection, int layers) {
  const int directions = bidirectional != 0 ? 2 : 1;
  const int gates = cell == kLstm ? 4 : cell == kGru ? 3 : 1;
  const int output = projection != 0 ? projection : hidden;
  *static_cast<Network*>(descriptor) = {type, gates, directions, input, hidden, output, layers * directions};
  return 0;
}

int cudnnSetRNNDataDescriptor(void* descriptor, int /*type*/, int /*layout*/, int length, int batch) {
  static_cast<Sequences*>(descriptor)->positions = static_cast<std::size_t>(length) * batch;
  return 0;
}

int cudnnGetRNNWeightSpaceSize(void* /*handle*/, const void* descriptor, std::size_t* size) {
  const auto& network = *static_cast<const Network*>(descriptor);
  *size = network.BiasOffset(network.layers, 0) * BytesOf(network.type);
  return 0;
}

int cudnnGetRNNWeightParams(void* /*handle*/, const void* descriptor, int layer, std::size_t /*size*/, char* weights,
                            int matrix, void* matrix_tensor, void** matrix_address, void* bias_tensor,
                            void** bias_address) {
  const auto& network = *static_cast<const Network*>(descriptor);
  const auto [rows, columns] = network.Shape(layer, matrix);
  const std::size_t bytes = BytesOf(network.type);
  if (matrix_tensor != nullptr) *static_cast<Tensor*>(matrix_tensor) = {network.type, 3, {1, rows, columns}};
  if (matrix_address != nullptr) *matrix_address = weights + network.MatrixOffset(layer, matrix) * bytes;
  if (bias_tensor != nullptr) *static_cast<Tensor*>(bias_tensor) = {network.type, 3, {1, rows, 1}};
  if (bias_address != nullptr) *bias_address = weights + network.BiasOffset(layer, matrix) * bytes;
  return 0;
}

// Backward needs each gate, the cell and the output at every position. Its workspace holds their gradients.
int cudnnGetRNNTempSpaceSizes(void* /*handle*/, const void* descriptor, int mode, const void* data,
                              std::size_t* workspace, std::size_t* reserve) {
  fake_cuda::Tell(fake_cuda::Notice::kEstimated, "cudnn_rnn");
  const auto& network = *static_cast<const Network*>(descriptor);
  const std::size_t layer =
      static_cast<const Sequences*>(data)->positions * network.hidden * (network.gates + 2) * BytesOf(network.type);
  if (workspace != nullptr) *workspace = layer * (mode == kTraining ? network.layers : network.directions);
  if (reserve != nullptr) *reserve = mode == kTraining ? layer * network.layers : 0;
  return 0;
}

int cudnnDropoutGetStatesSize(void* /*handle*/, std::size_t* size) {
  *size = std::size_t{1} << 20;
  return 0;
}

}  // extern "C"

FAKE_CUDA_CREATES(cudnnCreateDropoutDescriptor)

FAKE_CUDA_SUCCEEDS(cudnnDestroyDropoutDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnRNNBackwardData_v8)
FAKE_CUDA_SUCCEEDS(cudnnRNNBackwardWeights_v8)
FAKE_CUDA_SUCCEEDS(cudnnRNNForward)
FAKE_CUDA_SUCCEEDS(cudnnRestoreDropoutDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetDropoutDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetFilterNdDescriptor)
FAKE_CUDA_SUCCEEDS(cudnnSetTensorNdDescriptor)
