#include <algorithm>

#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/ops/attributes.h"

namespace spool {
namespace {

Tensors reshape_back(const Saved& saved) { return {saved.grad().reshape(saved.input_shape())}; }

Shape resolve_reshape(const Shape& from, const Shape& requested) {
  Shape shape = requested;
  int64_t* unknown = nullptr;
  int64_t known = 1;
  for (int64_t& size : shape) {
    if (size == -1 && unknown == nullptr) {
      unknown = &size;
    } else if (size < 0 || __builtin_mul_overflow(known, size, &known)) {
      fail("reshape", "{} is not a shape: one size may be -1, and the product must fit 64 bits", requested);
    }
  }
  if (unknown != nullptr && known > 0) *unknown = from.numel() / known;
  if ((unknown != nullptr && known == 0) || shape.numel() != from.numel()) {
    fail("reshape", "the {} elements of {} do not fit {}", from.numel(), from, requested);
  }
  return shape;
}

constexpr Op kReshape{
    .name = "reshape",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& shape = call.attributes.as<Shape>();
      return {alias(x, shape, reshaped_strides(x.shape(), x.strides(), shape).value())};
    },
    .gradient = reshape_back,
};

constexpr Op kPermute{
    .name = "permute",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& order = call.attributes.as<Axes>();
      if (order.size() != x.dim()) fail("permute", "{} does not list every axis of {}", order, x.shape());
      Shape shape;
      Strides strides;
      for (const int64_t axis : order) {
        shape.push_back(x.shape()[static_cast<int>(axis)]);
        strides.push_back(x.strides()[static_cast<int>(axis)]);
      }
      return {alias(x, shape, strides)};
    },
    .gradient = [](const Saved& saved) -> Tensors {
      const auto& order = saved.attributes().as<Axes>();
      Axes inverse = order;
      for (int axis = 0; axis < order.size(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
      return {saved.grad().permute(inverse)};
    },
};

constexpr Op kExpand{
    .name = "expand",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& requested = call.attributes.as<Shape>();
      Shape shape = requested;
      Strides strides;
      for (int axis = 0, source = x.dim() - shape.size(); axis < shape.size(); ++axis, ++source) {
        if (source >= 0 && shape[axis] == -1) shape[axis] = x.shape()[source];
        strides.push_back(source >= 0 && x.shape()[source] == shape[axis] ? x.strides()[source] : 0);
      }
      if (!broadcasts_to(x.shape(), shape)) fail("expand", "{} does not broadcast to {}", x.shape(), requested);
      return {alias(x, shape, strides)};
    },
    .gradient = [](const Saved& saved) -> Tensors { return {saved.grad()}; },
};

constexpr Op kUnsqueeze{
    .name = "unsqueeze",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      Shape shape = x.shape();
      Strides strides = x.strides();
      shape.insert(call.attributes.as<int>(), 1);
      strides.insert(call.attributes.as<int>(), 1);
      return {alias(x, shape, strides)};
    },
    .gradient = reshape_back,
};

Tensor without_axis(const Tensor& x, int axis, int64_t index) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape.erase(axis);
  strides.erase(axis);
  return alias(x, shape, strides, index * x.strides()[axis]);
}

constexpr Op kSqueeze{
    .name = "squeeze",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const int axis = call.attributes.as<int>();
      if (x.size(axis) != 1) fail("squeeze", "axis {} of {} does not have size 1", axis, x.shape());
      return {without_axis(x, axis, 0)};
    },
    .gradient = reshape_back,
};

/// The positions that a slice takes from an axis.
struct Positions {
  Positions(const SliceRange& range, int64_t size) : step(std::min(range.step, std::max<int64_t>(size, 1))) {
    const auto resolve = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
    first = resolve(range.start);
    count = ceil_div(std::max<int64_t>(resolve(range.end) - first, 0), step);
  }

  int64_t step;
  int64_t first;
  int64_t count;
};

struct Unslice {
  SliceRange range;
  int64_t size;
};

/// The transpose of a slice: zeros, with the input at the slice's positions.
constexpr Op kUnslice{
    .name = "unslice",
    .shape = [](const Call& call) -> Tensors {
      const auto& [range, size] = call.attributes.as<Unslice>();
      Shape shape = call.inputs[0].shape();
      shape[range.axis] = size;
      return {call.result(shape, call.inputs[0].dtype())};
    },
    .kernel =
        [](const Launch& launch) {
          const auto& [range, size] = launch.attributes.as<Unslice>();
          const Positions positions(range, size);
          View part = launch.outputs[0].narrow(range.axis, positions.first, positions.count);
          part.strides[range.axis] *= positions.step;
          launch.sink.fill(launch.outputs[0], 0);
          launch.sink.copy(launch.inputs[0], part);
        },
    .gradient = [](const Saved& saved) -> Tensors {
      const auto [axis, start, end, step] = saved.attributes().as<Unslice>().range;
      return {saved.grad().slice(axis, start, end, step)};
    },
};

Tensors unslice(const Tensor& grad, const SliceRange& range, const Saved& saved) {
  return {apply(kUnslice, {grad}, Unslice{range, saved.input_shape()[range.axis]})};
}

constexpr Op kSlice{
    .name = "slice",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& range = call.attributes.as<SliceRange>();
      if (range.step < 1) fail("slice", "the step must be positive, but is {}", range.step);
      const Positions positions(range, x.size(range.axis));
      Shape shape = x.shape();
      Strides strides = x.strides();
      shape[range.axis] = positions.count;
      strides[range.axis] *= positions.step;
      return {alias(x, shape, strides, positions.first * x.strides()[range.axis])};
    },
    .gradient = [](const Saved& saved) { return unslice(saved.grad(), saved.attributes().as<SliceRange>(), saved); },
    .views_a_part = true,
};

constexpr Op kSelect{
    .name = "select",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& range = call.attributes.as<SliceRange>();
      const int64_t size = x.size(range.axis);
      if (range.start < -size || range.start >= size) {
        fail("select", "index {} is out of range for axis {} of {}", range.start, range.axis, x.shape());
      }
      return {without_axis(x, range.axis, range.start < 0 ? range.start + size : range.start)};
    },
    .gradient =
        [](const Saved& saved) {
          SliceRange range = saved.attributes().as<SliceRange>();
          range.end = range.start == -1 ? kEnd : range.start + 1;
          return unslice(saved.grad().unsqueeze(range.axis), range, saved);
        },
    .views_a_part = true,
};

}  // namespace

Tensor Tensor::reshape(const Shape& shape) const {
  return composite("reshape", {*this}, shape, [&] {
    const Shape resolved = resolve_reshape(this->shape(), shape);
    // A write through a view of a parameter is checked, where one to the parameter itself sets it.
    if (resolved == this->shape() && !impl().is_parameter) return *this;
    return apply(kReshape, {reshaped_strides(this->shape(), strides(), resolved) ? *this : contiguous()}, resolved);
  });
}

Tensor Tensor::flatten(int first, int last) const {
  if (dim() == 0) return reshape({1});
  const Axes merged{resolve_axis("flatten", first, dim()), resolve_axis("flatten", last, dim())};
  if (merged[0] > merged[1]) fail("flatten", "axis {} comes after axis {} in {}", first, last, shape());
  return composite("flatten", {*this}, merged, [&] {
    Shape flat = shape();
    for (int axis = static_cast<int>(merged[1]); axis > merged[0]; --axis) {
      flat[axis - 1] *= flat[axis];
      flat.erase(axis);
    }
    return reshape(flat);
  });
}

Tensor Tensor::permute(const Axes& order) const {
  return apply(kPermute, {*this}, resolve_axes("permute", order, dim()));
}

Tensor Tensor::transpose(int first, int second) const {
  Axes order = all_axes(dim());
  std::swap(order[resolve_axis("transpose", first, dim())], order[resolve_axis("transpose", second, dim())]);
  return apply(kPermute, {*this}, order);
}

Tensor Tensor::expand(const Shape& shape) const { return apply(kExpand, {*this}, shape); }

Tensor Tensor::squeeze(int axis) const { return apply(kSqueeze, {*this}, resolve_axis("squeeze", axis, dim())); }

Tensor Tensor::unsqueeze(int axis) const {
  return apply(kUnsqueeze, {*this}, resolve_axis("unsqueeze", axis, dim() + 1));
}

Tensor Tensor::slice(int axis, int64_t start, int64_t end, int64_t step) const {
  return apply(kSlice, {*this}, SliceRange{resolve_axis("slice", axis, dim()), start, end, step});
}

Tensor Tensor::select(int axis, int64_t index) const {
  return apply(kSelect, {*this}, SliceRange{resolve_axis("select", axis, dim()), index});
}

}  // namespace spool
