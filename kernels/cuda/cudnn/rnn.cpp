#include "kernels/cuda/cudnn/rnn.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace spool::cuda {
namespace {

constexpr std::size_t kCachedPrimitives = 1024;
constexpr std::uint32_t kAlignment = 16;

// The one that cuDNN compiles at run time is left out, since it has to be built again for each batch size.
constexpr std::array kAlgorithms{CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_ALGO_PERSIST_STATIC,
                                 CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H};

/// The persistent algorithms are known to fail on Turing, on sm_86 and on small chips, with lengths, and beyond these
/// sizes.
bool is_sound(cudnnRNNAlgo_t algorithm, const ir::RnnSizes& sizes, const cudaDeviceProp& chip) {
  if (algorithm == CUDNN_RNN_ALGO_STANDARD) return true;
  if (chip.major < 8 || (chip.major == 8 && chip.minor == 6) || chip.multiProcessorCount < 98 ||
      sizes.dtype == DType::f64 || sizes.has_lengths) {
    return false;
  }
  if (algorithm == CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H)
    return sizes.hidden <= (sizes.trains ? 128 : 192) * (gate_count(sizes.kind) == 1 ? 2 : 1);
  return sizes.dtype == DType::f16 && sizes.passes() == 1 && sizes.hidden <= 1024 && sizes.hidden % 128 == 0 &&
         sizes.features % 128 == 0 && sizes.batch <= 128 && sizes.batch % 8 == 0;
}

/// The memory of one call, in the forms that cuDNN takes.
class Staging {
 public:
  Staging(Runner& runner, const RnnDescriptors& primitive) : runner_(runner), primitive_(primitive) {}

  View make(DType dtype, const Shape& shape) { return runner_.scratch(dtype, shape); }
  View bytes(std::size_t count) { return make(DType::u8, {static_cast<int64_t>(count)}); }

  View filled(DType dtype, const Shape& shape, Number value) {
    const View view = make(dtype, shape);
    runner_.fill(view, value);
    return view;
  }

  View copied(const View& view) {
    const View copy = make(view.dtype, view.shape);
    runner_.copy(view, copy);
    return copy;
  }

  /// Null for an absent view.
  void* dense(const View& view) {
    if (!view.present()) return nullptr;
    const bool is_ready =
        view.is_dense(all_axes(view.shape.size())) && alignment_of(view.data, kAlignment) == kAlignment;
    return is_ready ? view.data : copied(view).data;
  }

  /// cuDNN takes them twice: in the device's memory, and from the host in the descriptors of the sequences.
  const std::int32_t* lengths(const View& active, const Context& context) {
    const ir::RnnSizes& sizes = primitive_.sizes;
    if (!active.present()) return filled(DType::i32, {sizes.batch}, sizes.time).as<std::int32_t>();
    if (Context::is_capturing()) fail("cuDNN", "a recurrent layer's lengths cannot be read while a graph is captured");
    const View lengths = make(DType::i32, {sizes.batch, 1});
    runner_.emit(ir::Reduction{{Program::identity(), DType::i64, active.shape, {active, lengths}}});
    std::vector<int> on_host(sizes.batch);
    context.read(lengths.data, on_host.data(), lengths.dense_bytes());
    own_sequences_.emplace(sizes, on_host);
    return lengths.as<std::int32_t>();
  }

  /// After `lengths`.
  const RnnSequences& sequences() const { return own_sequences_ ? *own_sequences_ : primitive_.of_full_length; }

  std::byte* packed_weights(std::span<const View> inputs) {
    std::byte* block = bytes(primitive_.weight_bytes).data;
    move_weights(inputs, block, true);
    return block;
  }

  /// Copies between cuDNN's block and those of a layer's weights that are present.
  void move_weights(std::span<const View> by_input, std::byte* block, bool inward) const {
    ir::PointwiseBatch copies;
    for (std::size_t weight = 0; const View& own : by_input.subspan(ir::kFirstWeight)) {
      const View packed = primitive_.weight_in(block, weight++);
      if (!own.present()) continue;
      copies.parts.push_back(inward ? ir::Pointwise::copy(own, packed) : ir::Pointwise::copy(packed, own));
    }
    runner_.emit(std::move(copies));
  }

 private:
  Runner& runner_;
  const RnnDescriptors& primitive_;
  std::optional<RnnSequences> own_sequences_;
};

}  // namespace

CudnnRnn::CudnnRnn(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings)
    : backend_(backend),
      context_(context),
      library_(library),
      settings_(settings),
      algorithms_(kCachedPrimitives),
      primitives_(kCachedPrimitives) {}

ir::RnnAlgorithm CudnnRnn::choose(const ir::RnnSizes& sizes) {
  // cuDNN does not promise that its ReLU keeps NaN, that its recurrent layers repeat, or how exact their f32
  // activations are.
  const bool must_be_exact = sizes.dtype == DType::f32 && settings_.tf32_mode() == Tf32Mode::none;
  if (sizes.kind == Cell::relu || settings_.is_deterministic() || must_be_exact) return {sizes};
  // The persistent algorithm for large layers takes them only one at a time.
  ir::RnnSizes single = sizes;
  single.layers = 1;
  if (sizes.layers > 1 && is_sound(CUDNN_RNN_ALGO_PERSIST_STATIC, single, context_.properties())) return {sizes};
  const CudnnLibrary::Turn turn(library_);
  // Sequences of about the same length share a choice.
  ir::RnnSizes typical = sizes;
  typical.time = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(sizes.time));
  const CacheKey key(typical);
  const std::optional<int> algorithm = *algorithms_.get(key, [&] { return fastest_algorithm(key, sizes); });
  if (!algorithm) return {sizes};
  try {
    const std::size_t reserve_bytes = primitive_for(sizes, *algorithm)->reserve_bytes;
    return {sizes, *algorithm, static_cast<int64_t>(reserve_bytes)};
  } catch (const Error&) {
    return {sizes};  // It is longer than the one that was tried, and past cuDNN's limits.
  }
}

void CudnnRnn::run(const ir::RnnLayer& call, Runner& runner) {
  const CudnnLibrary::Turn turn(library_);
  const auto primitive = primitive_for(call.algorithm.sizes, static_cast<int>(call.algorithm.number));
  Context::keep(primitive);
  call.gradients.empty() ? forward(*primitive, call, runner) : backward(*primitive, call, runner);
}

auto CudnnRnn::primitive_for(const ir::RnnSizes& sizes, int algorithm) -> std::shared_ptr<const Primitive> {
  return primitives_.get(CacheKey(sizes, algorithm), [&] {
    return Primitive(library_.handle(), context_.allocator(), sizes, kAlgorithms.at(algorithm));
  });
}

std::optional<int> CudnnRnn::fastest_algorithm(const CacheKey& key, const ir::RnnSizes& sizes) {
  std::vector<int> sound;
  for (int algorithm = 0; algorithm < std::ssize(kAlgorithms); ++algorithm) {
    if (is_sound(kAlgorithms.at(algorithm), sizes, context_.properties())) sound.push_back(algorithm);
  }
  Samples given(backend_);
  Views inputs(ir::kFirstWeight);
  inputs[ir::kSequence] = given.random(sizes.dtype, {sizes.time, sizes.batch, sizes.features});
  for (int weight = 0; weight < sizes.passes() * ir::kWeightsPerDirection; ++weight) {
    const Shape shape = weight_shape(sizes, weight);
    const bool is_absent = shape.size() == 1 && !sizes.has_biases;
    inputs.push_back(is_absent ? View() : given.random(sizes.dtype, shape, 1 / std::sqrt(shape.back())));
  }
  const View output_grad = given.random(sizes.dtype, {sizes.time, sizes.batch, sizes.directions * sizes.hidden});
  const auto results = [&](int candidate, Samples& samples) {
    return try_out(*primitive_for(sizes, sound[candidate]), inputs, output_grad, samples);
  };
  const auto run = [&](int candidate) {
    Samples samples(backend_);
    results(candidate, samples);
  };
  const auto agrees = [&](int candidate, int plain) {
    Samples samples(backend_);
    const auto is_close = [&](const View& a, const View& b) { return !a.present() || samples.agree(context_, a, b); };
    return std::ranges::equal(results(candidate, samples), results(plain, samples), is_close);
  };
  const int count = static_cast<int>(sound.size());
  try {
    // Without the standard algorithm, there would be nothing to check the others against.
    run(0);
    return count == 1 ? 0 : sound[library_.fastest(key, {count, count, run, agrees})];
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Runs both passes if there will be two, and gives their results.
Views CudnnRnn::try_out(const Primitive& primitive, const Views& inputs, const View& output_grad, Samples& samples) {
  const auto like = [&](const View& view) { return view.present() ? samples.blank(view.dtype, view.shape) : View(); };
  const auto reserve_bytes = static_cast<int64_t>(primitive.reserve_bytes);
  ir::RnnLayer call{{primitive.sizes},
                    inputs,
                    {like(output_grad), {}, {}},
                    reserve_bytes > 0 ? samples.blank(DType::u8, {reserve_bytes}) : View()};
  Runner scratch(backend_);
  forward(primitive, call, scratch);
  Views results;
  if (primitive.sizes.trains) {
    std::ranges::transform(inputs, std::back_inserter(results), like);
    call.given.output = output_grad;
    call.gradients = results;
    backward(primitive, call, scratch);
  }
  results.push_back(call.results.output);
  return results;
}

void CudnnRnn::forward(const Primitive& primitive, const ir::RnnLayer& call, Runner& runner) {
  Staging staging(runner, primitive);
  const auto& [output, last_hidden, last_cell] = call.results;
  const std::int32_t* lengths = staging.lengths(call.inputs[ir::kLengths], context_);
  const RnnSequences& sequences = staging.sequences();
  check(cudnnRNNForward(library_.handle(), primitive.layer.get(), primitive.mode(), lengths, sequences.input.get(),
                        staging.dense(call.inputs[ir::kSequence]), sequences.output.get(), output.data,
                        primitive.state.get(), staging.dense(call.inputs[ir::kInitialHidden]), last_hidden.data,
                        primitive.state.get(), staging.dense(call.inputs[ir::kInitialCell]), last_cell.data,
                        primitive.weight_bytes, staging.packed_weights(call.inputs), primitive.workspace_bytes,
                        staging.bytes(primitive.workspace_bytes).data, primitive.reserve_bytes, call.reserve.data));
}

void CudnnRnn::backward(const Primitive& primitive, const ir::RnnLayer& call, Runner& runner) {
  Staging staging(runner, primitive);
  const View& output = call.results.output;
  const void* output_grad = call.given.output.present() ? staging.dense(call.given.output)
                                                        : staging.filled(output.dtype, output.shape, 0).data;
  const void* initial_hidden = staging.dense(call.inputs[ir::kInitialHidden]);
  const std::int32_t* lengths = staging.lengths(call.inputs[ir::kLengths], context_);
  const RnnSequences& sequences = staging.sequences();
  void* workspace = staging.bytes(primitive.workspace_bytes).data;
  // The first call leaves in the reserve what the second needs, and a retained graph may come by again.
  void* reserve = call.reserve.present() ? staging.copied(call.reserve).data : nullptr;
  check(cudnnRNNBackwardData_v8(
      library_.handle(), primitive.layer.get(), lengths, sequences.output.get(), output.data, output_grad,
      sequences.input.get(), call.gradients[ir::kSequence].data, primitive.state.get(), initial_hidden,
      staging.dense(call.given.last_hidden), call.gradients[ir::kInitialHidden].data, primitive.state.get(),
      staging.dense(call.inputs[ir::kInitialCell]), staging.dense(call.given.last_cell),
      call.gradients[ir::kInitialCell].data, primitive.weight_bytes, staging.packed_weights(call.inputs),
      primitive.workspace_bytes, workspace, primitive.reserve_bytes, reserve));
  if (std::ranges::none_of(std::span(call.gradients).subspan(ir::kFirstWeight), &View::present)) return;

  std::byte* totals = staging.filled(DType::u8, {static_cast<int64_t>(primitive.weight_bytes)}, 0).data;
  check(cudnnRNNBackwardWeights_v8(library_.handle(), primitive.layer.get(), CUDNN_WGRAD_MODE_ADD, lengths,
                                   sequences.input.get(), staging.dense(call.inputs[ir::kSequence]),
                                   primitive.state.get(), initial_hidden, sequences.output.get(), output.data,
                                   primitive.weight_bytes, totals, primitive.workspace_bytes, workspace,
                                   primitive.reserve_bytes, reserve));
  staging.move_weights(call.gradients, totals, false);
}

}  // namespace spool::cuda
