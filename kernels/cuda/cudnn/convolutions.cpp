#include "kernels/cuda/cudnn/convolutions.h"

#include <array>
#include <optional>

#include "kernels/cuda/samples.h"

namespace spool::cuda {
namespace {

constexpr std::size_t kCachedPrimitives = 1024;
constexpr std::size_t kMostWorkspaceBytes = std::size_t{1} << 30;
constexpr int64_t kLeastWorkWorthTiming = 10'000'000;  // Multiply-adds.
constexpr int kEnginesTimed = 10;
constexpr std::uint32_t kMostAlignment = 32;

/// The names under which each pass takes its attributes.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t input, weight, output, window, alpha, beta;
};

constexpr std::array<PassNames, 3> kPassNames{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

int64_t alignment_of(const View& view) { return cuda::alignment_of(view.data, kMostAlignment); }

std::array<View, 3> arguments_of(const ir::Convolution& problem) {
  return {problem.input, problem.weight, problem.output};
}

// cuDNN infers the groups from the shapes.
Descriptor describe(const Window& window, DType dtype) {
  Descriptor result(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  result.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(arithmetic_type(dtype)));
  result.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
  result.set_integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  result.set_integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {window.height.padding, window.width.padding});
  result.set_integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {window.height.padding, window.width.padding});
  result.set_integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, {window.height.dilation, window.width.dilation});
  result.set_integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {window.height.stride, window.width.stride});
  result.finalize();
  return result;
}

void add_convolution(OperationGraph& graph, const ir::Convolution& problem) {
  const PassNames& names = kPassNames.at(static_cast<int>(problem.pass));
  Descriptor window = describe(problem.window, problem.input.dtype);
  Descriptor operation(names.operation);
  for (int index = 0; const auto name : {names.input, names.weight, names.output})
    operation.set(name, *graph.argument(index++).tensor);
  operation.set(names.window, window);
  if (problem.input.dtype == DType::f64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0);
    operation.set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
    operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  }
  graph.add(std::move(operation), std::move(window));
}

}  // namespace

CudnnConvolutions::CudnnConvolutions(Backend& backend, Context& context, CudnnLibrary& library,
                                     const Settings& settings)
    : backend_(backend), context_(context), library_(library), settings_(settings), primitives_(kCachedPrimitives) {}

void CudnnConvolutions::convolve(const ir::Convolution& convolution, Runner& runner) {
  const auto& [pass, window, input, weight, output, bias, no_bounds] = convolution;
  const Demands demands{input.dtype == DType::f32 && settings_.tf32_mode() == Tf32Mode::none,
                        settings_.is_deterministic()};
  const CacheKey key(pass, window, input, weight, demands, alignment_of(input), alignment_of(weight),
                     alignment_of(output));
  const CudnnLibrary::Turn turn(library_);
  const auto primitive = primitives_.get(key, [&] { return make_primitive(key, convolution, demands); });
  Context::keep(primitive);
  run(*primitive, convolution, runner);
}

// The result is written where it belongs, so timing takes no extra tensors.
auto CudnnConvolutions::make_primitive(const CacheKey& key, const ir::Convolution& convolution, Demands demands)
    -> Primitive {
  OperationGraph graph(arguments_of(convolution), kMostAlignment);
  add_convolution(graph, convolution);
  graph.finalize(library_.handle());
  const Shape& weight = convolution.weight.shape;
  const bool is_timed = !demands.deterministic &&
                        convolution.output.shape.numel() * (weight.numel() / weight[0]) >= kLeastWorkWorthTiming;
  const auto choose = [&](cudnnBackendHeurMode_t mode) {
    const OperationGraph::Engines engines = graph.engines(mode, demands);
    std::vector<std::optional<Primitive>> primitives(engines->size());
    const auto primitive_of = [&](int engine) -> Primitive& {
      std::optional<Primitive>& primitive = primitives[engine];
      if (!primitive) primitive.emplace(graph.plan(library_.handle(), engines, engine, kMostWorkspaceBytes));
      return *primitive;
    };
    CacheKey job = key;
    job.add(mode);
    const Trials trials{
        .count = static_cast<int>(engines->size()),
        .most_timed = is_timed ? kEnginesTimed : 1,
        .run = [&](int engine) { try_out(primitive_of(engine), convolution); },
        .agrees = [&](int engine,
                      int plain) { return agree(primitive_of(engine), primitive_of(plain), convolution, demands); }};
    return std::move(primitive_of(library_.fastest(job, trials)));
  };

  // Fallback engines are slower, but take more cases and less memory.
  std::optional<OutOfMemory> lack_of_memory;
  std::string reason;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    try {
      return choose(mode);
    } catch (const OutOfMemory& error) {
      lack_of_memory = error;
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  if (lack_of_memory) throw OutOfMemory(*lack_of_memory);
  fail("conv2d", "the {} cannot run {} images {} with the weight {}: {}", context_.properties().name,
       convolution.input.dtype, convolution.input.shape, weight, reason);
}

bool CudnnConvolutions::agree(const Primitive& primitive, const Primitive& plain, const ir::Convolution& like,
                              Demands demands) {
  Samples samples(backend_);
  const auto random_like = [&](const View& view) {
    View values = samples.random(view.dtype, view.shape);
    values.strides = view.strides;
    return values;
  };
  const ir::Convolution problem{like.pass, like.window, random_like(like.input), random_like(like.weight),
                                random_like(like.output)};
  const View result = View::dense(problem.result().data, like.input.dtype, {like.result().shape.numel()});
  const View actual = samples.blank(result.dtype, result.shape);
  try_out(primitive, problem);
  samples.runner().copy(result, actual);
  try_out(plain, problem);
  return samples.agree(context_, actual, result, demands.exact_f32);
}

// A trial's workspace is no part of what the kernel will need.
void CudnnConvolutions::try_out(const Primitive& primitive, const ir::Convolution& convolution) {
  Runner own(backend_);
  run(primitive, convolution, own);
}

void CudnnConvolutions::run(const Primitive& primitive, const ir::Convolution& convolution, Runner& runner) {
  primitive.run(library_.handle(), arguments_of(convolution), runner);
}

}  // namespace spool::cuda
