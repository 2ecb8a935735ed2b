#include "spool/ops/creation.h"
#include "src/ops/pointwise.h"
#include "src/ops/view_history.h"

namespace spool {
namespace {

void check_write(std::string_view op, const Tensor& target, const Tensor& source) {
  if (!broadcasts_to(source.shape(), target.shape())) {
    fail(op, "cannot write {} in place into {}", source.shape(), target.shape());
  }
  if (repeats_elements(target.shape(), target.strides())) {
    fail(op, "cannot write in place into an expanded tensor, whose elements share memory; clone() it first");
  }
}

Tensors write_shape(const Call& call) {
  check_write(call.op.name, call.inputs[0], call.inputs[1]);
  return {call.inputs[0]};
}

template <Formula kFormula>
void combine_kernel(const Launch& launch) {
  const View& out = launch.outputs[0];
  const DType wider = launch.inputs[1].literal ? out.dtype : promote_types(out.dtype, launch.inputs[1].dtype);
  launch.backend.pointwise({Program::of(kFormula), arithmetic_type(wider), out.shape, launch.operands});
}

constexpr Op kAssign{
    .name = "copy_",
    .shape = write_shape,
    .kernel = [](const Launch& launch) { launch.backend.copy(launch.inputs[1], launch.outputs[0]); },
};
constexpr Op kAdd{.name = "add_", .shape = write_shape, .kernel = combine_kernel<Formula::add>};
constexpr Op kSubtract{.name = "subtract_", .shape = write_shape, .kernel = combine_kernel<Formula::subtract>};
constexpr Op kMultiply{.name = "multiply_", .shape = write_shape, .kernel = combine_kernel<Formula::multiply>};
constexpr Op kDivide{.name = "divide_", .shape = write_shape, .kernel = combine_kernel<Formula::divide>};

using OutOfPlace = Tensor (*)(const Operand& target, const Operand& source);

void write_with_history(const Op& op, OutOfPlace out_of_place, const Tensor& target, const Tensor& source) {
  check_write(op.name, target, source);
  common_device(op.name, std::array{target, source});
  // If nothing else can see the old memory, a new tensor behind the old handles is as good as a write.
  if (!shares_storage(target)) return replace_contents(target, out_of_place(target, source).to(target.dtype()));
  require_recordable_write(op.name, target);
  const auto preserved = [&](const Tensor& operand) {
    return operand.impl().storage == target.impl().storage ? operand.clone() : operand;
  };
  const Tensor values = out_of_place(preserved(target), preserved(source)).to(target.dtype());
  {
    const NoGrad unrecorded;
    apply(kAssign, {target, values});
  }
  record_write(target, values);
}

void write(const Op& op, OutOfPlace out_of_place, const Tensor& target, const Tensor& source) {
  const TensorImpl& whole = target.impl().base ? *target.impl().base : target.impl();
  if (!whole.is_parameter && needs_history(std::array{target, source})) {
    return write_with_history(op, out_of_place, target, source);
  }
  const NoGrad unrecorded;
  const bool may_overlap = source.impl().storage == target.impl().storage && !source.is(target);
  apply(op, {target, may_overlap ? source.clone() : source});
}

void combine(const Op& op, OutOfPlace out_of_place, const Tensor& target, const Tensor& source) {
  const bool gives_reals = &op == &kDivide || is_floating(source.dtype());
  const bool gives_integers = source.dtype() != DType::boolean;
  if ((gives_reals && !is_floating(target.dtype())) || (gives_integers && target.dtype() == DType::boolean)) {
    fail(op.name, "the result for {} and {} does not fit the first operand's dtype", target.dtype(), source.dtype());
  }
  write(op, out_of_place, target, source);
}

Tensor overwritten(const Operand& target, const Operand& source) {
  const Tensor& old = target.tensor();
  return where(full({}, true, {.device = old.device()}), source, old);
}

}  // namespace

const Tensor& Tensor::copy_(const Tensor& source) const {
  write(kAssign, overwritten, *this, source);
  return *this;
}

const Tensor& Tensor::fill_(Number value) const { return copy_(Operand(value).tensor()); }
const Tensor& Tensor::operator+=(const Operand& other) const {
  combine(kAdd, operator+, *this, other.tensor());
  return *this;
}

const Tensor& Tensor::operator-=(const Operand& other) const {
  combine(kSubtract, operator-, *this, other.tensor());
  return *this;
}

const Tensor& Tensor::operator*=(const Operand& other) const {
  combine(kMultiply, operator*, *this, other.tensor());
  return *this;
}

const Tensor& Tensor::operator/=(const Operand& other) const {
  combine(kDivide, operator/, *this, other.tensor());
  return *this;
}

}  // namespace spool
