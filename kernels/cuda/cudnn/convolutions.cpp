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

/// The identifiers of the input, the weight and the output.
constexpr std::array<int64_t, 3> kTensorIds{1, 2, 3};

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

int64_t alignment_of(const View& view) { return cuda::alignment_of(view.data, 32); }

Descriptor describe(const View& view, int64_t id) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(view.dtype));
  tensor.set_integers(CUDNN_ATTR_TENSOR_DIMENSIONS, view.shape);
  tensor.set_integers(CUDNN_ATTR_TENSOR_STRIDES, view.strides);
  tensor.set_integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  tensor.set_integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment_of(view)});
  tensor.finalize();
  return tensor;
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

/// A graph of one convolution, with the descriptors that it refers to.
struct OperationGraph {
  OperationGraph(cudnnHandle_t handle, const ir::Convolution& problem)
      : input(describe(problem.input, kTensorIds[0])),
        weight(describe(problem.weight, kTensorIds[1])),
        output(describe(problem.output, kTensorIds[2])),
        window(describe(problem.window, problem.input.dtype)),
        names(kPassNames.at(static_cast<int>(problem.pass))),
        operation(names.operation),
        graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    operation.set(names.input, input);
    operation.set(names.weight, weight);
    operation.set(names.output, output);
    operation.set(names.window, window);
    if (problem.input.dtype == DType::f64) {
      operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0);
      operation.set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
      operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operation.finalize();
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    graph.finalize();
  }

  /// Engine configurations, the most promising first.
  std::vector<Descriptor> suggestions(cudnnBackendHeurMode_t mode) const {
    const Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_finalize()) return {};
    return heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
  }

  Descriptor input;
  Descriptor weight;
  Descriptor output;
  Descriptor window;
  const PassNames& names;
  Descriptor operation;
  Descriptor graph;
};

/// Engines must keep the precision that was asked for, and must not take seconds to compile.
bool is_acceptable(const Descriptor& configuration, bool exact_f32, bool deterministic) {
  const std::vector<Descriptor> engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  const auto numerics = engine.at(0).read<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviour = engine.at(0).read<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto has = [](const auto& notes, auto note) { return std::ranges::count(notes, note) > 0; };
  return !has(numerics, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(numerics, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !(exact_f32 && has(numerics, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !(deterministic && has(numerics, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) &&
         !has(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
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
  const OperationGraph graph(library_.handle(), convolution);
  const Shape& weight = convolution.weight.shape;
  const bool is_timed = !demands.deterministic &&
                        convolution.output.shape.numel() * (weight.numel() / weight[0]) >= kLeastWorkWorthTiming;
  const auto choose = [&](cudnnBackendHeurMode_t mode) {
    const auto engines = std::make_shared<std::vector<Descriptor>>(graph.suggestions(mode));
    std::erase_if(*engines, [&](const Descriptor& engine) {
      return !is_acceptable(engine, demands.exact_f32, demands.deterministic);
    });
    std::vector<std::optional<Primitive>> primitives(engines->size());
    const auto primitive_of = [&](int engine) -> Primitive& {
      std::optional<Primitive>& primitive = primitives[engine];
      if (primitive) return *primitive;
      Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, library_.handle());
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, (*engines)[engine]);
      execution.finalize();
      const std::size_t bytes =
          execution.read<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
      if (bytes > kMostWorkspaceBytes) fail("cuDNN", "it needs a workspace of {} bytes, which is too large", bytes);
      return primitive.emplace(Primitive{std::move(execution), bytes, engines});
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
  void* workspace = runner.allocate(primitive.workspace_bytes);
  const std::array<void*, 3> addresses{convolution.input.data, convolution.weight.data, convolution.output.data};
  const Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set_all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds);
  arguments.set_all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
  arguments.finalize();
  check(cudnnBackendExecute(library_.handle(), primitive.execution.get(), arguments.get()));
}

}  // namespace spool::cuda
