#include "kernels/cuda/cudnn/operation_graph.h"

#include <array>
#include <numeric>

// The arguments are numbered from 1, and the constants follow them.

namespace spool::cuda {
namespace {

constexpr int64_t kFirstIntermediateId = 1000;

Descriptor pointwise_settings(cudnnPointwiseMode_t mode) {
  Descriptor settings(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  settings.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode);
  settings.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
               mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
  return settings;
}

bool meets(const Descriptor& configuration, const EngineDemands& demands) {
  const std::vector<Descriptor> engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  const auto numerics = engine.at(0).read<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviour = engine.at(0).read<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto has = [](const auto& notes, auto note) { return std::ranges::count(notes, note) > 0; };
  return !has(numerics, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(numerics, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !(demands.exact_f32 && has(numerics, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !(demands.deterministic && has(numerics, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) &&
         (demands.may_compile || !has(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
}

}  // namespace

void EnginePlan::run(cudnnHandle_t handle, std::span<const View> arguments, KernelSink& scratch) const {
  SmallVector<const void*> addresses;
  for (const View& argument : arguments) addresses.push_back(argument.data);
  for (const float& constant : constants) addresses.push_back(&constant);
  SmallVector<int64_t> ids(addresses.size());
  std::iota(ids.begin(), ids.end(), 1);
  const Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set_all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids);
  pack.set_all<const void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses);
  pack.set<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, scratch.allocate(workspace_bytes));
  pack.finalize();
  check(cudnnBackendExecute(handle, execution.get(), pack.get()));
}

OperationGraph::OperationGraph(std::span<const View> arguments, std::uint32_t most_alignment) {
  for (const View& view : arguments) {
    arguments_.push_back(add_tensor(std::ssize(arguments_) + 1, cudnn_type(view.dtype), view.shape, view.strides,
                                    alignment_of(view.data, most_alignment), std::nullopt));
  }
}

auto OperationGraph::add_tensor(int64_t id, cudnnDataType_t type, const Shape& shape, const Strides& strides,
                                int64_t alignment, std::optional<cudnnBackendAttributeName_t> flag) -> Node {
  const Descriptor& tensor = parts_.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type);
  tensor.set_integers(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  tensor.set_integers(CUDNN_ATTR_TENSOR_STRIDES, strides);
  tensor.set_integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  tensor.set_integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment});
  if (flag) tensor.set(*flag, CUDNN_TYPE_BOOLEAN, true);
  tensor.finalize();
  return {&tensor, shape};
}

auto OperationGraph::constant(float value) -> Node {
  constants_.push_back(value);
  return add_tensor(std::ssize(arguments_) + std::ssize(constants_), CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1},
                    sizeof(float), CUDNN_ATTR_TENSOR_IS_BY_VALUE);
}

auto OperationGraph::intermediate(const Shape& shape, cudnnDataType_t type, const Strides& strides) -> Node {
  return add_tensor(kFirstIntermediateId + std::ssize(parts_), type, shape,
                    strides.empty() ? dense_strides(shape) : strides, 16, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
}

void OperationGraph::add(Descriptor operation, std::optional<Descriptor> settings) {
  if (settings) parts_.push_back(std::move(*settings));
  operation.finalize();
  operations_.push_back(std::move(operation));
}

auto OperationGraph::add_pointwise(Descriptor settings, std::initializer_list<Node> inputs, const Node& result)
    -> Node {
  constexpr std::array kNames{CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  settings.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings);
  for (int index = 0; const Node& input : inputs) operation.set(kNames.at(index++), *input.tensor);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, *result.tensor);
  add(std::move(operation), std::move(settings));
  return result;
}

auto OperationGraph::map(cudnnPointwiseMode_t mode, std::initializer_list<Node> inputs, std::optional<Node> result)
    -> Node {
  return add_pointwise(pointwise_settings(mode), inputs, result ? *result : intermediate(inputs.begin()->shape));
}

auto OperationGraph::index_along(int axis, const Node& like) -> Node {
  Descriptor settings = pointwise_settings(CUDNN_POINTWISE_GEN_INDEX);
  settings.set_integers(CUDNN_ATTR_POINTWISE_AXIS, {axis});
  return add_pointwise(std::move(settings), {like}, intermediate(like.shape, CUDNN_DATA_INT32));
}

auto OperationGraph::matmul(const Node& a, const Node& b, std::optional<Node> result) -> Node {
  Shape shape = a.shape;
  shape.back() = b.shape.back();
  if (!result) result = intermediate(shape);
  Descriptor settings(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  settings.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, *a.tensor);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, *b.tensor);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, *result->tensor);
  add(std::move(operation), std::move(settings));
  return *result;
}

auto OperationGraph::reduce_rows(cudnnReduceTensorOp_t reducer, const Node& input) -> Node {
  Shape shape = input.shape;
  shape.back() = 1;
  const Node result = intermediate(shape);
  Descriptor settings(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  settings.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, reducer);
  settings.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  settings.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, *input.tensor);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, *result.tensor);
  add(std::move(operation), std::move(settings));
  return result;
}

auto OperationGraph::reshape(const Node& input, const Node& result) -> Node {
  Descriptor operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, *input.tensor);
  operation.set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, *result.tensor);
  add(std::move(operation), std::nullopt);
  return result;
}

void OperationGraph::finalize(cudnnHandle_t handle) {
  std::vector<cudnnBackendDescriptor_t> operations(operations_.size());
  std::ranges::transform(operations_, operations.begin(), &Descriptor::get);
  graph_.set_all<cudnnBackendDescriptor_t>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations);
  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  graph_.finalize();
}

auto OperationGraph::engines(cudnnBackendHeurMode_t mode, const EngineDemands& demands) const -> Engines {
  const Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  std::vector<Descriptor> suggested;
  if (heuristics.try_finalize())
    suggested = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
  std::erase_if(suggested, [&](const Descriptor& engine) { return !meets(engine, demands); });
  return std::make_shared<const std::vector<Descriptor>>(std::move(suggested));
}

EnginePlan OperationGraph::plan(cudnnHandle_t handle, const Engines& engines, int engine,
                                std::size_t most_workspace_bytes) const {
  Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
  execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines->at(engine));
  execution.finalize();
  const std::size_t bytes =
      execution.read<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
  if (bytes > most_workspace_bytes) fail("cuDNN", "it needs a workspace of {} bytes, which is too large", bytes);
  return {std::move(execution), bytes, constants_, engines};
}

}  // namespace spool::cuda
