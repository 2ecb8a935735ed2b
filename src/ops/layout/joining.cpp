#include "spool/ops/joining.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "spool/ops/creation.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/ops/attributes.h"

namespace spool {
namespace {

/// The dtype of the join of tensors that must agree in shape on every axis but `free_axis`.
DType check_parts(const Call& call, int free_axis) {
  const Shape& first = call.inputs[0].shape();
  DType dtype = DType::boolean;
  for (const Tensor& part : call.inputs) {
    Shape comparable = part.shape();
    if (free_axis >= 0 && comparable.size() == first.size()) comparable[free_axis] = first[free_axis];
    if (comparable != first) fail(call.op.name, "shapes do not match: {} and {}", first, part.shape());
    dtype = promote_types(dtype, part.dtype());
  }
  return dtype;
}

constexpr Op kCat{
    .name = "cat",
    .shape = [](const Call& call) -> Tensors {
      const int axis = call.attributes.as<int>();
      const DType dtype = check_parts(call, axis);
      Shape shape = call.inputs[0].shape();
      for (const Tensor& part : call.inputs.subspan(1)) shape[axis] += part.size(axis);
      return {call.result(shape, dtype, memory_order(call.inputs[0]))};
    },
    .kernel =
        [](const Launch& launch) {
          const int axis = launch.attributes.as<int>();
          for (int64_t start = 0; const View& part : launch.inputs) {
            launch.sink.copy(part, launch.outputs[0].narrow(axis, start, part.shape[axis]));
            start += part.shape[axis];
          }
        },
    .gradient =
        [](const Saved& saved) {
          const int axis = saved.attributes().as<int>();
          Tensors grads;
          for (int64_t start = 0; std::ssize(grads) < saved.input_count(); start += grads.back().size(axis)) {
            const int64_t size = saved.input_shape(static_cast<int>(grads.size()))[axis];
            grads.push_back(saved.grad().slice(axis, start, start + size));
          }
          return grads;
        },
};

constexpr Op kStack{
    .name = "stack",
    .shape = [](const Call& call) -> Tensors {
      Shape shape = call.inputs[0].shape();
      shape.insert(call.attributes.as<int>(), std::ssize(call.inputs));
      return {call.result(shape, check_parts(call, -1))};
    },
    .kernel =
        [](const Launch& launch) {
          for (int64_t index = 0; const View& part : launch.inputs) {
            launch.sink.copy(part, launch.outputs[0].select(launch.attributes.as<int>(), index++));
          }
        },
    .gradient = [](const Saved& saved) { return unbind(saved.grad(), saved.attributes().as<int>()); },
};

/// The gradients for all outputs, with zeros for those that were not used.
Tensors all_grads(const Saved& saved) {
  Tensors grads;
  for (int output = 0; output < saved.output_count(); ++output) grads.push_back(saved.grad(output));
  const Tensor& some = *std::ranges::find_if(grads, &Tensor::defined);
  const TensorOptions options{.dtype = some.dtype(), .device = some.device()};
  for (int output = 0; output < saved.output_count(); ++output) {
    if (!grads[output].defined()) grads[output] = zeros(saved.output_shape(output), options);
  }
  return grads;
}

constexpr Op kSplit{
    .name = "split",
    .shape =
        [](const Call& call) {
          const Tensor& x = call.inputs[0];
          const auto [axis, size] = call.attributes.as<SplitSize>();
          if (size < 1) fail("split", "the size must be positive, but is {}", size);
          Tensors parts;
          for (int64_t start = 0; start < x.size(axis) || parts.empty(); start += size) {
            Shape shape = x.shape();
            shape[axis] = std::min(size, x.size(axis) - start);
            parts.push_back(alias(x, shape, x.strides(), start * x.strides()[axis]));
          }
          return parts;
        },
    .gradient = [](const Saved& saved) -> Tensors {
      return {cat(all_grads(saved), saved.attributes().as<SplitSize>().axis)};
    },
};

constexpr Op kUnbind{
    .name = "unbind",
    .shape =
        [](const Call& call) {
          const Tensor& x = call.inputs[0];
          const int axis = call.attributes.as<int>();
          const View first = View{.shape = x.shape(), .strides = x.strides()}.select(axis, 0);
          Tensors parts;
          for (int64_t index = 0; index < x.size(axis); ++index) {
            parts.push_back(alias(x, first.shape, first.strides, index * x.strides()[axis]));
          }
          return parts;
        },
    .gradient = [](const Saved& saved) -> Tensors { return {stack(all_grads(saved), saved.attributes().as<int>())}; },
};

Tensor join(const Op& op, const Tensors& tensors, int axis, int new_axes) {
  if (tensors.empty()) fail(op.name, "needs at least one tensor");
  return run_op(op, tensors, resolve_axis(op.name, axis, tensors[0].dim() + new_axes)).front();
}

/// An export calls the model at sizes that give fewer parts than its author had in mind, and `parts[2]` checks no
/// bounds. Zeros behind the last part read as undefined tensors, so that such a call throws instead of crashing.
Tensors parts_of(const Op& op, const Tensor& x, const Attributes& attributes) {
  constexpr std::size_t kSpareParts = 1024;
  Tensors parts = run_op(op, {&x, 1}, attributes);
  if (ExportMode::active() != nullptr) {
    parts.reserve(parts.size() + kSpareParts);
    std::memset(static_cast<void*>(parts.data() + parts.size()), 0, kSpareParts * sizeof(Tensor));
  }
  return parts;
}

}  // namespace

Tensor cat(const Tensors& tensors, int axis) { return join(kCat, tensors, axis, 0); }
Tensor stack(const Tensors& tensors, int axis) { return join(kStack, tensors, axis, 1); }

Tensors split(const Tensor& x, int64_t size, int axis) {
  return parts_of(kSplit, x, SplitSize{resolve_axis("split", axis, x.dim()), size});
}

Tensors split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  const int64_t total = x.size(resolve_axis("split_with_sizes", axis, x.dim()));
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(x.slice(axis, start, start + size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total) {
    fail("split_with_sizes", "the sizes [{}] do not add up to axis {} of {}", fmt::join(sizes, ", "), axis, x.shape());
  }
  return parts;
}

Tensors chunk(const Tensor& x, int64_t count, int axis) {
  if (count < 1) fail("chunk", "the count must be positive, but is {}", count);
  return split(x, std::max<int64_t>(ceil_div(x.size(resolve_axis("chunk", axis, x.dim())), count), 1), axis);
}

Tensors unbind(const Tensor& x, int axis) { return parts_of(kUnbind, x, resolve_axis("unbind", axis, x.dim())); }

}  // namespace spool
