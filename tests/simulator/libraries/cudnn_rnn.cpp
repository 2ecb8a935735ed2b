#include <cudnn_adv.h>

#include "tests/simulator/libraries/cudnn.h"
#include "tests/simulator/libraries/rnn.h"
#include "tests/simulator/machine/memory.h"

// cuDNN's recurrent layers. The descriptors are the real library's.

namespace spool::simulator {
namespace {

constexpr std::size_t kWorkspaceBytes = 4096;

struct Described {
  Rnn layer;
  bool is_persistent;
};

Described describe(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor) {
  cudnnRNNAlgo_t algorithm{};
  cudnnRNNMode_t cell{};
  cudnnRNNBiasMode_t biases{};
  cudnnDirectionMode_t directions{};
  cudnnRNNInputMode_t input{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  std::int32_t features = 0;
  std::int32_t hidden = 0;
  std::int32_t projection = 0;
  std::int32_t layers = 0;
  std::uint32_t flags = 0;
  check(SPOOL_CUDNN(cudnnGetRNNDescriptor_v8)(descriptor, &algorithm, &cell, &biases, &directions, &input, &type,
                                              nullptr, &math, &features, &hidden, &projection, &layers, nullptr,
                                              &flags));
  if (projection != hidden || input != CUDNN_LINEAR_INPUT ||
      (biases != CUDNN_RNN_NO_BIAS && biases != CUDNN_RNN_DOUBLE_BIAS)) {
    stop("only recurrent layers without a projection, and with two biases or none, are simulated");
  }
  const bool is_persistent = algorithm != CUDNN_RNN_ALGO_STANDARD;
  const DType dtype = dtype_of(type);
  require(dtype != DType::bf16 || chip().architecture >= 80, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
  require(dtype != DType::f64 || !is_persistent, CUDNN_STATUS_NOT_SUPPORTED);
  require((flags & CUDNN_RNN_PADDED_IO_ENABLED) == 0 || !is_persistent, CUDNN_STATUS_NOT_SUPPORTED);
  return {{.cell = static_cast<Rnn::Cell>(cell),
           .dtype = dtype,
           .has_biases = biases == CUDNN_RNN_DOUBLE_BIAS,
           .directions = directions == CUDNN_BIDIRECTIONAL ? 2 : 1,
           .layers = layers,
           .takes_padding = (flags & CUDNN_RNN_PADDED_IO_ENABLED) != 0,
           .features = features,
           .hidden = hidden,
           .device = handle->device,
           .is_tf32 = dtype == DType::f32 && math != CUDNN_FMA_MATH && chip().architecture >= 80,
           .is_defective = has_defect("rnn") || (has_defect("tuning") && is_persistent)},
          is_persistent};
}

/// Takes the time and the lengths from a sequence, or checks that they are the same.
void add_sequence(Rnn& layer, cudnnRNNDataDescriptor_t sequence, std::int64_t wanted_width) {
  cudnnDataType_t type{};
  cudnnRNNDataLayout_t layout{};
  int time = 0;
  int batch = 0;
  int width = 0;
  double padding = 0;
  check(SPOOL_CUDNN(cudnnGetRNNDataDescriptor)(sequence, &type, &layout, &time, &batch, &width, 0, nullptr, &padding));
  if (layout == CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED) stop("batch-major sequences are not simulated");
  require(dtype_of(type) == layer.dtype && width == wanted_width, CUDNN_STATUS_BAD_PARAM);
  std::vector<int> lengths(batch);
  check(SPOOL_CUDNN(cudnnGetRNNDataDescriptor)(sequence, &type, &layout, &time, &batch, &width, batch, lengths.data(),
                                               &padding));
  const bool is_packed = layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
  if (is_packed && std::ranges::min(lengths) < time) stop("only packed sequences of full length are simulated");
  require(is_packed || layer.takes_padding, CUDNN_STATUS_BAD_PARAM);
  require(layer.time == 0 || (time == layer.time && lengths == layer.lengths), CUDNN_STATUS_BAD_PARAM);
  layer.lengths = lengths;
  layer.time = time;
  layer.batch = batch;
}

/// What the three calls have in common.
struct Request {
  cudnnHandle_t handle;
  cudnnRNNDescriptor_t descriptor;
  const std::int32_t* lengths;
  cudnnRNNDataDescriptor_t input;
  cudnnRNNDataDescriptor_t output;
  cudnnTensorDescriptor_t state;
  std::size_t weight_bytes;
  void* workspace;
  std::size_t workspace_bytes;
  std::optional<std::size_t> reserve_bytes;
};

void start(const Request& request, const std::function<void(const Rnn&)>& pass) {
  Described described = describe(request.handle, request.descriptor);
  Rnn& layer = described.layer;
  add_sequence(layer, request.input, layer.features);
  add_sequence(layer, request.output, layer.directions * layer.hidden);
  cudnnDataType_t type{};
  int rank = 0;
  std::array<int, 3> shape{};
  std::array<int, 3> strides{};
  check(SPOOL_CUDNN(cudnnGetTensorNdDescriptor)(request.state, 3, &type, &rank, shape.data(), strides.data()));
  require(rank == 3 && shape[0] == layer.passes() && shape[1] == layer.batch && shape[2] == layer.hidden &&
              request.weight_bytes >= static_cast<std::size_t>(layer.weight_count() * size_of(layer.dtype)) &&
              request.workspace_bytes >= kWorkspaceBytes &&
              request.reserve_bytes.value_or(SIZE_MAX) >= layer.reserve_bytes(),
          CUDNN_STATUS_BAD_PARAM);
  if (described.is_persistent) machine().kernels.insert("cuDNN's persistent RNN");
  const auto run = [layer, request, pass] {
    const std::byte* lengths = bytes_at(request.lengths, layer.batch * sizeof(std::int32_t), layer.device);
    if (!std::equal(layer.lengths.begin(), layer.lengths.end(), reinterpret_cast<const std::int32_t*>(lengths)))
      stop("the lengths in the device's memory are not those of the sequences' descriptors");
    spoil(request.workspace, request.workspace_bytes, layer.device);
    pass(layer);
  };
  launch(request.handle, {.run = run, .ticks = described.is_persistent ? 1 : 2});
}

}  // namespace

SPOOL_ENTRY cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t /*descriptor*/, cudnnHandle_t /*handle*/,
                                                    float probability, void* /*states*/, std::size_t /*bytes*/,
                                                    unsigned long long /*seed*/) {
  return enter_cudnn(__func__, [&] {
    if (probability != 0) stop("cuDNN's dropout is not simulated");
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor,
                                                     std::size_t* bytes) {
  return enter_cudnn(__func__, [&] {
    const Rnn layer = describe(handle, descriptor).layer;
    *bytes = layer.weight_count() * size_of(layer.dtype);
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor,
                                                    cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t input,
                                                    std::size_t* workspace_bytes, std::size_t* reserve_bytes) {
  return enter_cudnn(__func__, [&] {
    Rnn layer = describe(handle, descriptor).layer;
    add_sequence(layer, input, layer.features);
    *workspace_bytes = kWorkspaceBytes;
    *reserve_bytes = mode == CUDNN_FWD_MODE_TRAINING ? layer.reserve_bytes() : 0;
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor,
                                                  std::int32_t pass, std::size_t /*bytes*/, const void* weights,
                                                  std::int32_t index, cudnnTensorDescriptor_t /*matrix_shape*/,
                                                  void** matrix, cudnnTensorDescriptor_t /*bias_shape*/, void** bias) {
  return enter_cudnn(__func__, [&] {
    const Rnn layer = describe(handle, descriptor).layer;
    require(pass >= 0 && pass < layer.passes() && index >= 0 && index < 2 * layer.gates(), CUDNN_STATUS_BAD_PARAM);
    const int part = static_cast<int>(index / layer.gates());
    const std::int64_t row = index % layer.gates() * layer.hidden;
    const auto at = [&](std::int64_t offset) {
      return static_cast<std::byte*>(const_cast<void*>(weights)) + offset * size_of(layer.dtype);
    };
    *matrix = at(layer.matrix_offset(pass, part) + row * layer.depth(pass, part));
    *bias = layer.has_biases ? at(layer.bias_offset(pass, part) + row) : nullptr;
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnRNNForward(
    cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, cudnnForwardMode_t mode, const std::int32_t* lengths,
    cudnnRNNDataDescriptor_t input_shape, const void* input, cudnnRNNDataDescriptor_t output_shape, void* output,
    cudnnTensorDescriptor_t state_shape, const void* initial_hidden, void* last_hidden,
    cudnnTensorDescriptor_t /*cell_shape*/, const void* initial_cell, void* last_cell, std::size_t weight_bytes,
    const void* weights, std::size_t workspace_bytes, void* workspace, std::size_t reserve_bytes, void* reserve) {
  return enter_cudnn(__func__, [&] {
    const bool trains = mode == CUDNN_FWD_MODE_TRAINING;
    require(input != nullptr && output != nullptr && (!trains || reserve != nullptr), CUDNN_STATUS_BAD_PARAM);
    const RnnCall call{input,       output,    initial_hidden, initial_cell,
                       last_hidden, last_cell, weights,        trains ? reserve : nullptr};
    start({handle, descriptor, lengths, input_shape, output_shape, state_shape, weight_bytes, workspace,
           workspace_bytes, trains ? std::optional(reserve_bytes) : std::nullopt},
          [call](const Rnn& layer) { layer.forward(call); });
  });
}

SPOOL_ENTRY cudnnStatus_t
cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, const std::int32_t* lengths,
                        cudnnRNNDataDescriptor_t output_shape, const void* output, const void* output_grad,
                        cudnnRNNDataDescriptor_t input_shape, void* input_grad, cudnnTensorDescriptor_t state_shape,
                        const void* initial_hidden, const void* last_hidden_grad, void* initial_hidden_grad,
                        cudnnTensorDescriptor_t /*cell_shape*/, const void* initial_cell, const void* last_cell_grad,
                        void* initial_cell_grad, std::size_t weight_bytes, const void* weights,
                        std::size_t workspace_bytes, void* workspace, std::size_t reserve_bytes, void* reserve) {
  return enter_cudnn(__func__, [&] {
    require(output != nullptr && output_grad != nullptr && input_grad != nullptr && reserve != nullptr,
            CUDNN_STATUS_BAD_PARAM);
    const RnnCall call{nullptr, output, initial_hidden, initial_cell, nullptr, nullptr, weights, reserve};
    const RnnCall grads{input_grad,        output_grad,      initial_hidden_grad,
                        initial_cell_grad, last_hidden_grad, last_cell_grad};
    start({handle, descriptor, lengths, input_shape, output_shape, state_shape, weight_bytes, workspace,
           workspace_bytes, reserve_bytes},
          [call, grads](const Rnn& layer) { layer.backward_data(call, grads); });
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnRNNBackwardWeights_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, cudnnWgradMode_t mode, const std::int32_t* lengths,
    cudnnRNNDataDescriptor_t input_shape, const void* input, cudnnTensorDescriptor_t state_shape,
    const void* initial_hidden, cudnnRNNDataDescriptor_t output_shape, const void* output, std::size_t weight_bytes,
    void* weight_grads, std::size_t workspace_bytes, void* workspace, std::size_t reserve_bytes, void* reserve) {
  return enter_cudnn(__func__, [&] {
    require(mode == CUDNN_WGRAD_MODE_ADD, CUDNN_STATUS_NOT_SUPPORTED);
    require(input != nullptr && output != nullptr && reserve != nullptr, CUDNN_STATUS_BAD_PARAM);
    const RnnCall call{input, output, initial_hidden, nullptr, nullptr, nullptr, weight_grads, reserve};
    start({handle, descriptor, lengths, input_shape, output_shape, state_shape, weight_bytes, workspace,
           workspace_bytes, reserve_bytes},
          [call](const Rnn& layer) { layer.backward_weights(call); });
  });
}

}  // namespace spool::simulator
