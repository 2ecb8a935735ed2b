#include "kernels/cuda/cudnn.h"

#include <array>
#include <limits>

namespace spool::cuda {
namespace {

constexpr std::size_t kCachedPlans = 1024;
constexpr std::size_t kMostWorkspaceBytes = std::size_t{1} << 30;
constexpr int64_t kLeastWorkWorthTiming = 10'000'000;  // Multiply-adds.
constexpr int kEnginesTimed = 10;
constexpr float kUnusable = std::numeric_limits<float>::infinity();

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

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::f64) return CUDNN_DATA_DOUBLE;
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  return dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

int64_t alignment_of(const View& view) { return cuda::alignment_of(view.data, 32); }

Descriptor describe(const View& view, int64_t id) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(view.dtype));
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
  result.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(arithmetic_type(dtype)));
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
  OperationGraph(cudnnHandle_t handle, const Convolution& problem)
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
bool is_acceptable(const Descriptor& configuration, bool exact_f32) {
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
         !has(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

}  // namespace

Cudnn::Cudnn(Context& context)
    : context_(context), handle_([](cudnnHandle_t* handle) { check(cudnnCreate(handle)); }), plans_(kCachedPlans) {}

void Cudnn::convolve(const Convolution& convolution, bool tf32) {
  const OnDevice current(context_.device());
  const auto& [pass, window, input, weight, output, bias] = convolution;
  const PlanKey key(pass, window, input, weight, tf32, alignment_of(input), alignment_of(weight), alignment_of(output));
  const std::scoped_lock lock(mutex_);
  check(cudnnSetStream(handle_.get(), context_.stream()));
  const auto plan = plans_.get(key, [&] { return make_plan(convolution, tf32); });
  Context::keep(plan);
  check(run(*plan, convolution));
}

Cudnn::Plan Cudnn::make_plan(const Convolution& convolution, bool tf32) {
  if (Context::is_capturing()) fail("conv2d", "engines cannot be timed while a graph is captured");
  const OperationGraph graph(handle_.get(), convolution);
  const Shape& weight = convolution.weight.shape;
  const bool worth_timing = convolution.output.shape.numel() * (weight.numel() / weight[0]) >= kLeastWorkWorthTiming;
  std::optional<Plan> best;
  float best_time = kUnusable;
  int candidates_left = worth_timing ? kEnginesTimed : 1;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Descriptor& configuration : graph.suggestions(mode)) {
      if (candidates_left == 0 || !is_acceptable(configuration, convolution.input.dtype == DType::f32 && !tf32))
        continue;
      std::optional<Plan> plan = try_plan(std::move(configuration));
      const float time = plan ? milliseconds(*plan, convolution) : kUnusable;
      if (time < kUnusable) --candidates_left;
      if (time < best_time) {
        best = std::move(plan);
        best_time = time;
      }
    }
    if (best) return std::move(*best);
  }
  fail("conv2d", "cuDNN has no engine that fits in memory for {} images {} and the weight {}", convolution.input.dtype,
       convolution.input.shape, weight);
}

std::optional<Cudnn::Plan> Cudnn::try_plan(Descriptor configuration) const {
  Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get());
  execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (!execution.try_finalize()) return std::nullopt;
  const std::size_t bytes =
      execution.read<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
  if (bytes > kMostWorkspaceBytes) return std::nullopt;
  return Plan{std::move(configuration), std::move(execution), bytes};
}

cudnnStatus_t Cudnn::run(const Plan& plan, const Convolution& convolution) {
  const Buffer workspace(context_.allocator(), plan.workspace_bytes);
  const std::array<void*, 3> addresses{convolution.input.data, convolution.weight.data, convolution.output.data};
  const Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set_all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds);
  arguments.set_all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data());
  arguments.finalize();
  return cudnnBackendExecute(handle_.get(), plan.execution.get(), arguments.get());
}

// The result is written where it belongs, so timing takes no extra tensors.
float Cudnn::milliseconds(const Plan& plan, const Convolution& convolution) {
  const auto record = [&](cudaEvent_t* event) {
    check(cudaEventCreate(event));
    check(cudaEventRecord(*event, context_.stream()));
  };
  try {
    if (run(plan, convolution) != CUDNN_STATUS_SUCCESS) return kUnusable;
  } catch (const Error&) {
    return kUnusable;  // Its workspace does not fit.
  }
  const Event start(record);
  for (int repeat = 0; repeat < 3; ++repeat) check(run(plan, convolution));
  const Event stop(record);
  check(cudaEventSynchronize(stop.get()));
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, start.get(), stop.get()));
  return elapsed;
}

}  // namespace spool::cuda
