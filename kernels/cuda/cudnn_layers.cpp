#include "kernels/cuda/cudnn_layers.h"

#include <algorithm>
#include <bit>
#include <deque>

namespace spool::cuda {
namespace {

constexpr std::size_t kCachedPlans = 1024;
constexpr std::uint32_t kAlignment = 16;

// The one that cuDNN compiles at run time is left out, since it has to be built again for each batch size.
constexpr std::array kAlgorithms{CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_ALGO_PERSIST_STATIC,
                                 CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H};

/// The memory of one call, in the forms that cuDNN takes.
class Staging {
 public:
  Staging(Backend& backend, const LayerDescriptors& plan) : backend_(backend), plan_(plan) {}

  View make(DType dtype, const Shape& shape) { return memory_.emplace_back(backend_, dtype, shape).view(); }
  View bytes(std::size_t count) { return make(DType::u8, {static_cast<int64_t>(count)}); }

  View filled(DType dtype, const Shape& shape, Number value) {
    const View view = make(dtype, shape);
    backend_.fill(view, value);
    return view;
  }

  View copied(const View& view) {
    const View copy = make(view.dtype, view.shape);
    backend_.copy(view, copy);
    return copy;
  }

  /// Null for an absent view.
  void* dense(const View& view) {
    if (!view.present()) return nullptr;
    const bool is_ready =
        view.is_dense(all_axes(view.shape.size())) && alignment_of(view.data, kAlignment) == kAlignment;
    return is_ready ? view.data : copied(view).data;
  }

  const std::int32_t* lengths() { return filled(DType::i32, {plan_.sizes.batch}, plan_.sizes.time).as<std::int32_t>(); }

  std::byte* packed_weights(std::span<const View> inputs) {
    std::byte* block = bytes(plan_.weight_bytes).data;
    move_weights(inputs, block, true);
    return block;
  }

  /// Copies between cuDNN's block and those of a layer's weights that are present.
  void move_weights(std::span<const View> by_input, std::byte* block, bool inward) const {
    std::deque<std::array<View, 2>> operands;
    std::vector<ProgramCall> copies;
    for (std::size_t weight = 0; const View& own : by_input.subspan(kFirstWeight)) {
      const View packed = plan_.weight_in(block, weight++);
      if (!own.present()) continue;
      operands.push_back(inward ? std::array{own, packed} : std::array{packed, own});
      copies.push_back({Program::identity(), arithmetic_type(own.dtype), own.shape, operands.back()});
    }
    backend_.pointwise_batch(copies);
  }

 private:
  Backend& backend_;
  const LayerDescriptors& plan_;
  std::vector<Scratch> memory_;
};

}  // namespace

CudnnLayers::CudnnLayers(Backend& backend, Context& context, const Settings& settings)
    : backend_(backend),
      context_(context),
      settings_(settings),
      library_(context),
      algorithms_(kCachedPlans),
      plans_(kCachedPlans) {}

std::optional<WholeLayer> CudnnLayers::offer(const LayerSizes& sizes) {
  // cuDNN does not promise that its ReLU keeps NaN, that its recurrent layers repeat, or how exact their f32
  // activations are.
  const bool must_be_exact = sizes.dtype == DType::f32 && settings_.tf32_mode() == Tf32Mode::none;
  if (sizes.kind == Cell::relu || settings_.is_deterministic() || must_be_exact) return std::nullopt;
  const CudnnLibrary::Turn turn(library_);
  // Sequences of about the same length share a choice.
  LayerSizes typical = sizes;
  typical.time = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(sizes.time));
  const PlanKey key(typical);
  const std::optional<int> algorithm = *algorithms_.get(key, [&] { return fastest_algorithm(key, sizes); });
  if (!algorithm) return std::nullopt;
  try {
    const std::size_t reserve_bytes = plan_for(sizes, *algorithm)->reserve_bytes;
    return WholeLayer{sizes, *algorithm, static_cast<int64_t>(reserve_bytes)};
  } catch (const Error&) {
    return std::nullopt;  // It is longer than the one that was tried, and past cuDNN's limits.
  }
}

void CudnnLayers::run(const WholeLayer& layer, const LayerCall& call) {
  const CudnnLibrary::Turn turn(library_);
  const auto plan = plan_for(layer.sizes, layer.algorithm);
  Context::keep(plan);
  call.gradients.empty() ? forward(*plan, call) : backward(*plan, call);
}

auto CudnnLayers::plan_for(const LayerSizes& sizes, int algorithm) -> std::shared_ptr<const Plan> {
  return plans_.get(PlanKey(sizes, algorithm),
                    [&] { return Plan(library_.handle(), context_.allocator(), sizes, kAlgorithms.at(algorithm)); });
}

// Each is tried on zeros, in both passes if there will be two.
std::optional<int> CudnnLayers::fastest_algorithm(const PlanKey& key, const LayerSizes& sizes) {
  return library_.fastest(key, kAlgorithms.size(), kAlgorithms.size(), [&](int algorithm) {
    const auto plan = plan_for(sizes, algorithm);
    Staging staging(backend_, *plan);
    std::vector<View> inputs(kFirstWeight);
    inputs[kSequence] = staging.filled(sizes.dtype, {sizes.time, sizes.batch, sizes.features}, 0);
    std::byte* weights = staging.filled(DType::u8, {static_cast<int64_t>(plan->weight_bytes)}, 0).data;
    for (std::size_t weight = 0; weight < plan->weight_offsets.size(); ++weight)
      inputs.push_back(sizes.has_biases || weight % kWeightsPerDirection < 2 ? plan->weight_in(weights, weight)
                                                                             : View());
    LayerCall call{inputs,
                   {staging.make(sizes.dtype, {sizes.time, sizes.batch, sizes.directions * sizes.hidden}), {}, {}},
                   plan->reserve_bytes > 0 ? staging.bytes(plan->reserve_bytes) : View()};
    forward(*plan, call);
    std::vector<View> gradients = inputs;
    gradients[kSequence] = staging.make(sizes.dtype, inputs[kSequence].shape);
    call.gradients = gradients;
    if (sizes.trains) backward(*plan, call);
  });
}

void CudnnLayers::forward(const Plan& plan, const LayerCall& call) {
  Staging staging(backend_, plan);
  const auto& [output, last_hidden, last_cell] = call.results;
  check(cudnnRNNForward(library_.handle(), plan.layer.get(), plan.mode(), staging.lengths(), plan.input.get(),
                        staging.dense(call.inputs[kSequence]), plan.output.get(), output.data, plan.state.get(),
                        staging.dense(call.inputs[kInitialHidden]), last_hidden.data, plan.state.get(),
                        staging.dense(call.inputs[kInitialCell]), last_cell.data, plan.weight_bytes,
                        staging.packed_weights(call.inputs), plan.workspace_bytes,
                        staging.bytes(plan.workspace_bytes).data, plan.reserve_bytes, call.reserve.data));
}

void CudnnLayers::backward(const Plan& plan, const LayerCall& call) {
  Staging staging(backend_, plan);
  const View& output = call.results.output;
  const void* output_grad = call.given.output.present() ? staging.dense(call.given.output)
                                                        : staging.filled(output.dtype, output.shape, 0).data;
  const void* initial_hidden = staging.dense(call.inputs[kInitialHidden]);
  const std::int32_t* lengths = staging.lengths();
  void* workspace = staging.bytes(plan.workspace_bytes).data;
  // The first call leaves in the reserve what the second needs, and a retained graph may come by again.
  void* reserve = call.reserve.present() ? staging.copied(call.reserve).data : nullptr;
  check(cudnnRNNBackwardData_v8(
      library_.handle(), plan.layer.get(), lengths, plan.output.get(), output.data, output_grad, plan.input.get(),
      call.gradients[kSequence].data, plan.state.get(), initial_hidden, staging.dense(call.given.last_hidden),
      call.gradients[kInitialHidden].data, plan.state.get(), staging.dense(call.inputs[kInitialCell]),
      staging.dense(call.given.last_cell), call.gradients[kInitialCell].data, plan.weight_bytes,
      staging.packed_weights(call.inputs), plan.workspace_bytes, workspace, plan.reserve_bytes, reserve));
  if (std::ranges::none_of(call.gradients.subspan(kFirstWeight), &View::present)) return;

  std::byte* totals = staging.filled(DType::u8, {static_cast<int64_t>(plan.weight_bytes)}, 0).data;
  check(cudnnRNNBackwardWeights_v8(library_.handle(), plan.layer.get(), CUDNN_WGRAD_MODE_ADD, lengths, plan.input.get(),
                                   staging.dense(call.inputs[kSequence]), plan.state.get(), initial_hidden,
                                   plan.output.get(), output.data, plan.weight_bytes, totals, plan.workspace_bytes,
                                   workspace, plan.reserve_bytes, reserve));
  staging.move_weights(call.gradients, totals, false);
}

}  // namespace spool::cuda
