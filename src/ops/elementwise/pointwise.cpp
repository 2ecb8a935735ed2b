#include "src/ops/elementwise/pointwise.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "spool/ops/creation.h"

namespace spool {
namespace {

int kind_of(DType dtype) {
  if (dtype == DType::boolean) return 0;
  return is_floating(dtype) ? 2 : 1;
}

/// `promoted_dtype` for anything that has a dtype and a rank: tensors in shape rules, views in kernels.
template <class Operands, class Describe>
DType promote(const Operands& operands, Describe describe) {
  std::array<std::optional<DType>, 3> groups;
  for (const auto& operand : operands) {
    const auto& each = describe(operand);
    std::optional<DType>& group = groups[(each.shape.empty() ? 1 : 0) + (each.literal ? 1 : 0)];
    group = promote_types(group.value_or(DType::boolean), each.dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& group : groups) {
    if (group && (!result || kind_of(*group) > kind_of(*result))) result = group;
  }
  return result.value_or(DType::f32);
}

// The result lies in memory like the first input that has all its elements, so that channels-last stays channels-last.
Tensors broadcast_result(const Call& call, DType dtype) {
  if (std::ranges::all_of(call.inputs, is_literal)) fail(call.op.name, "at least one operand must be a tensor");
  Shape shape = call.inputs[0].shape();
  for (const Tensor& input : call.inputs.subspan(1)) shape = broadcast_shapes(call.op.name, shape, input.shape());
  for (const Tensor& input : call.inputs) {
    if (input.shape() == shape && !repeats_elements(shape, input.strides())) {
      return {call.result(shape, dtype, memory_order(input))};
    }
  }
  return {call.result(shape, dtype)};
}

void launch_program(const Launch& launch, const Program& program, DType dtype) {
  launch.emit(ir::Pointwise{program, arithmetic_type(dtype), launch.outputs[0].shape, launch.all_operands()});
}

struct Fused {
  const Program* program;
  DType computed;
  DType stored;
};

constexpr Op kProgram{
    .name = "program",
    .shape = [](const Call& call) { return broadcast_result(call, call.attributes.as<Fused>().stored); },
    .kernel =
        [](const Launch& launch) {
          const auto& fused = launch.attributes.as<Fused>();
          launch_program(launch, *fused.program, fused.computed);
        },
    .is_pointwise = true,
    .checks_values =
        [](const Call& call) {
          const auto& fused = call.attributes.as<Fused>();
          return fused.program->can_fault(fused.computed);
        },
};

constexpr Op kUpdate{
    .name = "update",
    .shape =
        [](const Call& call) {
          const auto written = call.inputs.first(call.attributes.as<const Program*>()->outputs.size());
          return Tensors(written.begin(), written.end());
        },
    .kernel =
        [](const Launch& launch) {
          launch_program(launch, *launch.attributes.as<const Program*>(), launch.outputs[0].dtype);
        },
};

const ElementwiseOp::Definition& definition_of(const Op& op) {
  return static_cast<const ElementwiseOp&>(op).definition;
}

}  // namespace

DType promoted_dtype(std::span<const Tensor> inputs) {
  return promote(inputs, [](const Tensor& input) -> const TensorImpl& { return input.impl(); });
}

Tensors ElementwiseOp::shape_rule(const Call& call) {
  const Result result = definition_of(call.op).result;
  if (result == Result::boolean) return broadcast_result(call, DType::boolean);
  // A condition takes no part in promotion.
  const DType dtype = promoted_dtype(call.inputs.subspan(definition_of(call.op).formula == Formula::where ? 1 : 0));
  if (result == Result::integral && is_floating(dtype)) fail(call.op.name, "needs integers or booleans, not {}", dtype);
  return broadcast_result(call, result == Result::floating && !is_floating(dtype) ? DType::f32 : dtype);
}

const Program& ElementwiseOp::program_for(const Op& op) {
  const Definition& definition = definition_of(op);
  return definition.program != nullptr ? definition.program() : Program::of(definition.formula);
}

bool ElementwiseOp::checks_rule(const Call& call) {
  // Most programs fault in no dtype, which spares working this one out.
  const Program& program = program_for(call.op);
  return program.can_fault(DType::i64) && program.can_fault(promoted_dtype(call.inputs));
}

void ElementwiseOp::kernel_rule(const Launch& launch) {
  const Definition& definition = definition_of(launch.op);
  const DType dtype =
      definition.result == Result::boolean ? promote(launch.inputs, std::identity()) : launch.outputs[0].dtype;
  launch_program(launch, program_for(launch.op), dtype);
}

Tensors ElementwiseOp::gradient_rule(const Saved& saved) {
  Tensors grads(saved.input_count());
  for (int input = 0; input < saved.input_count(); ++input) {
    const Rule rule = definition_of(saved.op()).gradients[input];
    if (saved.wants(input) && rule != nullptr) grads[input] = rule(saved.grad(), saved);
  }
  return grads;
}

Tensor run_program(const Program& program, std::initializer_list<Tensor> inputs, std::optional<DType> dtype) {
  const DType promoted = promoted_dtype(inputs);
  const DType stored = dtype.value_or(promoted);
  return apply(kProgram, inputs, Fused{&program, promote_types(promoted, stored), stored});
}

void update_in_place(const Program& program, std::span<const Tensor> inputs) { run_op(kUpdate, inputs, &program); }

Tensor at_least_f32(const Tensor& x) {
  return x.dtype() == DType::f16 || x.dtype() == DType::bf16 ? x.to(DType::f32) : x;
}

void materialize_literals(std::span<Tensor> tensors) {
  const TensorOptions options{.dtype = promoted_dtype(tensors), .device = common_device("fuse", tensors)};
  for (Tensor& tensor : tensors) {
    if (const std::optional<Number> number = tensor.impl().literal) tensor = full({}, *number, options);
  }
}

}  // namespace spool
