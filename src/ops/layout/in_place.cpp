#include "spool/ops/creation.h"
#include "src/dispatch/recompute_mode.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/layout/view_history.h"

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
  launch.emit(ir::Pointwise{Program::of(kFormula), arithmetic_type(wider), out.shape, launch.all_operands()});
}

constexpr Op kAssign{
    .name = "copy_",
    .shape = write_shape,
    .kernel = [](const Launch& launch) { launch.sink.copy(launch.inputs[1], launch.outputs[0]); },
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
  if (!shares_storage(target)) {
    replace_contents(target, out_of_place(target, source).to(target.dtype()));
    count_recorded_write(target);
    return;
  }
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

/// A view of a parameter looks like any activation, so a write to it that brings in another parameter is most likely a
/// step of a forward pass. Copying a parameter's values as they are is not.
void check_write_through_view(const Op& op, const TensorImpl& parameter, const Tensor& source) {
  const TensorImpl& whole_source = source.impl().base ? *source.impl().base : source.impl();
  if (&op == &kAssign && whole_source.is_parameter) return;
  const auto check = [&](const Tensor& used) {
    if (!used.defined() || &used.impl() == &parameter || !used.impl().is_parameter || !used.requires_grad()) return;
    fail(op.name,
         "the target is a view of a parameter of shape {}, so the write would change that parameter, and pass no "
         "gradient to the one of shape {} that the values come from. Write `a = a + b` or clone() the view; to set "
         "the parameter, use NoGrad",
         parameter.shape, used.shape());
  };
  check(source);
  for_each_input_in_history({&source, 1}, [&](const Port& port) { check(port.parameter); });
}

/// Borrowed memory can be lent twice, and then lies under two storages.
bool may_share_memory(const Tensor& target, const Tensor& source) {
  const Storage* written = target.impl().storage.get();
  const Storage* read = source.impl().storage.get();
  if (written == read) return !source.is(target);
  return read != nullptr && read->is_shared_outside && written->is_shared_outside;
}

void write_now(const Op& op, OutOfPlace out_of_place, const Tensor& target, const Tensor& source) {
  if (target.impl().stands_for_rows) {
    fail(
        op.name,
        "the target is a copy of the rows that a sparse embedding has looked up, so its table would not change. Update "
        "it with optim::SparseAdam, or turn .sparse off");
  }
  const std::shared_ptr<TensorImpl>& base = target.impl().base;
  if (base && base->is_parameter) {
    if (needs_history({&source, 1})) check_write_through_view(op, *base, source);
  } else if (!target.impl().is_parameter && needs_history(std::array{target, source})) {
    return write_with_history(op, out_of_place, target, source);
  }
  const NoGrad unrecorded;
  apply(op, {target, may_share_memory(target, source) ? source.clone() : source});
}

void write(const Op& op, OutOfPlace out_of_place, const Tensor& target, const Tensor& source) {
  RecomputeMode* recompute = RecomputeMode::active();
  if (recompute == nullptr) return write_now(op, out_of_place, target, source);
  recompute->write(target, [&] { write_now(op, out_of_place, target, source); });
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
