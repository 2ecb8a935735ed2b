#include "kernels/cuda/cudnn/rnn_descriptors.h"

#include <array>

namespace spool::cuda {
namespace {

int narrowed(int64_t size) {
  if (size > INT32_MAX) fail("cuDNN", "a size of {} is too large", size);
  return static_cast<int>(size);
}

cudnnRNNMode_t cell_mode(Cell kind) {
  if (kind == Cell::lstm) return CUDNN_LSTM;
  if (kind == Cell::gru) return CUDNN_GRU;
  return kind == Cell::tanh ? CUDNN_RNN_TANH : CUDNN_RNN_RELU;
}

// The persistent algorithms take only the packed layout, which is dense if all lengths are equal.
RnnSequences::Sequence describe_sequence(const ir::RnnSizes& sizes, int64_t width, std::span<const int> lengths) {
  narrowed(sizes.time * sizes.batch * width);
  RnnSequences::Sequence sequence([](auto* created) { check(cudnnCreateRNNDataDescriptor(created)); });
  const auto layout =
      sizes.has_lengths ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
  double padding = 0;  // Its bytes are a zero of any dtype.
  check(cudnnSetRNNDataDescriptor(sequence.get(), cudnn_type(sizes.dtype), layout, narrowed(sizes.time),
                                  narrowed(sizes.batch), narrowed(width), lengths.data(),
                                  sizes.has_lengths ? &padding : nullptr));
  return sequence;
}

RnnDescriptors::Array make_array() {
  return RnnDescriptors::Array([](auto* created) { check(cudnnCreateTensorDescriptor(created)); });
}

// cuDNN numbers the gates as Spool does, those of the input's weights before those of the state's.
std::ptrdiff_t find_weight(cudnnHandle_t handle, const RnnDescriptors& described, std::byte* block, int weight) {
  const int gates = gate_count(described.sizes.kind);
  const bool is_bias = weight % ir::kWeightsPerDirection >= 2;
  if (is_bias && !described.sizes.has_biases) return 0;
  const std::array arrays{make_array(), make_array()};
  const auto offset_of = [&](int gate) {
    void* matrix = nullptr;
    void* bias = nullptr;
    check(cudnnGetRNNWeightParams(handle, described.layer.get(), weight / ir::kWeightsPerDirection,
                                  described.weight_bytes, block, weight % 2 * gates + gate, arrays[0].get(), &matrix,
                                  arrays[1].get(), &bias));
    return static_cast<std::byte*>(is_bias ? bias : matrix) - block;
  };
  const int64_t gate_bytes = weight_shape(described.sizes, weight).numel() / gates * size_of(described.sizes.dtype);
  for (int gate = 1; gate < gates; ++gate) {
    if (offset_of(gate) != offset_of(0) + gate * gate_bytes) fail("cuDNN", "the gates' weights do not adjoin");
  }
  return offset_of(0);
}

}  // namespace

Shape weight_shape(const ir::RnnSizes& sizes, std::size_t weight) {
  const int64_t rows = gate_count(sizes.kind) * sizes.hidden;
  const std::size_t role = weight % ir::kWeightsPerDirection;
  const int64_t features = sizes.features_of(static_cast<int>(weight / ir::kWeightsPerDirection));
  return role >= 2 ? Shape{rows} : Shape{rows, role == 0 ? features : sizes.hidden};
}

RnnSequences::RnnSequences(const ir::RnnSizes& sizes, std::span<const int> lengths)
    : input(describe_sequence(sizes, sizes.features, lengths)),
      output(describe_sequence(sizes, sizes.directions * sizes.hidden, lengths)) {}

RnnDescriptors::RnnDescriptors(cudnnHandle_t handle, Allocator& allocator, const ir::RnnSizes& sizes,
                               cudnnRNNAlgo_t algorithm)
    : sizes(sizes),
      no_dropout([](auto* created) { check(cudnnCreateDropoutDescriptor(created)); }),
      layer([](auto* created) { check(cudnnCreateRNNDescriptor(created)); }),
      of_full_length(sizes, std::vector<int>(sizes.batch, narrowed(sizes.time))),
      state(make_array()) {
  const int hidden = narrowed(sizes.hidden);
  const cudnnMathType_t precision = size_of(sizes.dtype) == 2 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
  check(cudnnSetDropoutDescriptor(no_dropout.get(), handle, 0, nullptr, 0, 0));
  check(cudnnSetRNNDescriptor_v8(
      layer.get(), algorithm, cell_mode(sizes.kind), sizes.has_biases ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS,
      sizes.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, cudnn_type(sizes.dtype),
      cudnn_type(arithmetic_type(sizes.dtype)), precision, narrowed(sizes.features), hidden, hidden, sizes.layers,
      no_dropout.get(), sizes.has_lengths ? CUDNN_RNN_PADDED_IO_ENABLED : CUDNN_RNN_PADDED_IO_DISABLED));
  const std::array shape{sizes.passes(), narrowed(sizes.batch), hidden};
  const std::array strides{shape[1] * hidden, hidden, 1};
  check(cudnnSetTensorNdDescriptor(state.get(), cudnn_type(sizes.dtype), 3, shape.data(), strides.data()));
  check(cudnnGetRNNWeightSpaceSize(handle, layer.get(), &weight_bytes));
  check(cudnnGetRNNTempSpaceSizes(handle, layer.get(), mode(), of_full_length.input.get(), &workspace_bytes,
                                  &reserve_bytes));
  const Buffer block(allocator, weight_bytes);
  for (int weight = 0; weight < sizes.passes() * ir::kWeightsPerDirection; ++weight)
    weight_offsets.push_back(find_weight(handle, *this, block.data(), weight));
}

View RnnDescriptors::weight_in(std::byte* block, std::size_t weight) const {
  return View::dense(block + weight_offsets[weight], sizes.dtype, weight_shape(sizes, weight));
}

}  // namespace spool::cuda
