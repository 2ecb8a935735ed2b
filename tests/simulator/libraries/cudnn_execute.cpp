#include <tuple>

#include "tests/simulator/libraries/convolution.h"
#include "tests/simulator/libraries/cudnn_fusion.h"

namespace spool::simulator {
namespace {

struct Pass {
  cudnnBackendDescriptorType_t type;
  Convolution::Operand result;
  std::array<cudnnBackendAttributeName_t, 3> operands;
  cudnnBackendAttributeName_t window, alpha, beta;
};

constexpr std::array kPasses{
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
         Convolution::kOutput,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
         Convolution::kInput,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
         Convolution::kWeight,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

Convolution convolution_of(const Notes& operation, const Notes& arguments) {
  const auto* pass = std::ranges::find(kPasses, operation.type, &Pass::type);
  if (pass == kPasses.end()) stop("of cuDNN's single operations, only convolutions are simulated");
  const Notes& window = operation.linked(pass->window);
  const auto operand = [&](int index) { return array_of(operation.linked(pass->operands.at(index)), arguments); };
  const auto factor = [&](cudnnBackendAttributeName_t name) {
    return operation.values.at(name).size() == sizeof(float) ? operation.one<float>(name) : operation.one<double>(name);
  };
  if (window.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION ||
      operand(0).sizes.size() != 4 || factor(pass->alpha) != 1 || factor(pass->beta) != 0) {
    stop("only unscaled cross-correlations of images are simulated");
  }
  return {{operand(0), operand(1), operand(2)},
          pass->result,
          window.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          window.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          window.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
}

/// Whether the work just before this one computed the same result, as it has while engines are timed.
bool repeats_last_work(const std::shared_ptr<Notes>& operation, const Convolution& problem) {
  const auto& [input, weight, output] = problem.operands;
  const std::tuple key{operation, input.address, weight.address, output.address, problem.is_tf32, problem.is_defective};
  static auto& last_key = *new std::remove_const_t<decltype(key)>();
  static std::int64_t last_count = 0;
  const bool follows = std::exchange(last_count, work_count()) + 1 == work_count();
  return std::exchange(last_key, key) == key && follows;
}

std::function<void()> convolving(const std::shared_ptr<Notes>& operation, const Notes& plan, const Notes& arguments,
                                 int device) {
  Convolution problem = convolution_of(*operation, arguments);
  problem.is_tf32 = plan.uses_tensor_cores && problem.operands[0].dtype == DType::f32 && chip().architecture >= 80;
  problem.is_defective = has_defect("convolution") || (has_defect("tuning") && plan.rank > 0);
  return [=] {
    if (!repeats_last_work(operation, problem)) problem.run(device);
  };
}

}  // namespace

SPOOL_ENTRY cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t execution_plan,
                                              cudnnBackendDescriptor_t variant_pack) {
  return enter_cudnn(__func__, [&] {
    const Notes& plan = *notes_on(execution_plan);
    const Notes& arguments = *notes_on(variant_pack);
    require(plan.is_finalized && arguments.is_finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    const Notes& graph = plan.linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    const bool is_fusion = graph.operations.size() > 1;
    if (is_fusion) machine().kernels.insert("cuDNN's fusion");
    const auto run = [compute = is_fusion ? fusion_of(graph, arguments, handle->device, has_defect("attention"))
                                          : convolving(graph.operations.at(0), plan, arguments, handle->device),
                      workspace = arguments.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), bytes = plan.workspace_bytes,
                      device = handle->device] {
      spoil(workspace, bytes, device);
      compute();
    };
    // The second engine is the fastest, so that what follows a timing is reached.
    launch(handle, {.run = run, .ticks = plan.rank == 1 ? 1 : 2 + plan.rank});
  });
}

}  // namespace spool::simulator
