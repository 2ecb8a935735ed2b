#include "src/ops/reduction/reduction.h"
#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/normalization.h"
#include "spool/ops/ordering.h"
#include "src/ir/reducer_identity.h"
#include "src/ops/layout/padding.h"

// Operators along axes.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

using Options = const ReduceOptions&;

Importer reduction(Tensor (*function)(const Tensor&, const Axes&, Options)) {
  return {"axes keepdims noop_with_empty_axes", [function](Call node) {
            const Tensor x = node[0];
            const Axes given = resolve_axes(node.type, Axes(node.list("axes", 1)), x.dim());
            const Axes axes = given.empty() && !node.flag("noop_with_empty_axes") ? all_axes(x.dim()) : given;
            return function(x, axes, {node.flag("keepdims", true)}).to(x.dtype());
          }};
}

/// ONNX gives the extreme of nothing a value: the one that any other would replace.
template <Reducer kReducer>
Tensor extreme(const Tensor& x, const Axes& axes, Options options) {
  if (reduced_count(x.shape(), axes) > 0)
    return kReducer == Reducer::max ? max(x, axes, options) : min(x, axes, options);
  Tensor result = sum(x, axes, options).to(x.dtype());
  if (is_floating(x.dtype()) || x.dtype() == DType::i64)
    return full_like(result, reduction_identity(kReducer, x.dtype()));
  const bool is_signed = x.dtype() >= DType::i8;
  const int64_t highest = (int64_t{1} << (8 * size_of(x.dtype()) - (is_signed ? 1 : 0))) - 1;
  return full_like(result, kReducer == Reducer::min ? highest : (is_signed ? -highest - 1 : 0));
}

Importer extreme_position(Tensor (*function)(const Tensor&, int, Options)) {
  return {"axis keepdims select_last_index", [function](Call node) {
            const Tensor x = node[0];
            const int axis = node.axis(0, x.dim());
            const ReduceOptions options{node.flag("keepdims", true)};
            return node.flag("select_last_index") ? x.size(axis) - 1 - function(flip(x, axis), axis, options)
                                                  : function(x, axis, options);
          }};
}

/// Before opset 13, these work on all axes from `axis` on, taken as one.
Importer softmax_like(Tensor (*function)(const Tensor&, int)) {
  return {"axis", [function](Call node) {
            const Tensor x = node[0];
            const int axis = node.axis(node.opset < 13 ? 1 : -1, x.dim());
            return node.opset >= 13 || axis == x.dim() - 1 ? function(x, axis)
                                                           : function(as_matrix(x, axis), 1).reshape(x.shape());
          }};
}

Tensor hardmax(const Tensor& x, int axis) {
  const Tensor positions =
      arange(x.size(axis), {.device = x.device()}).reshape(along_axis(axis, x.dim(), x.size(axis)));
  return (argmax(x, axis, {.keepdim = true}) == positions).to(x.dtype());
}

/// Each element's predecessor at a distance, or `first` where there is none.
Tensor delayed(const Tensor& x, int axis, int64_t distance, int first) {
  Margins margins;
  margins.set(axis, std::min(distance, x.size(axis)), -std::min(distance, x.size(axis)));
  return pad(x, margins, first);
}

Tensor cumulate(Call node) {
  const bool sums = node.type == "CumSum";
  Tensor x = node[0];
  const int axis = resolve_axis(node.type, node.integer(1), x.dim());
  if (node.flag("reverse")) x = flip(x, axis);
  if (node.flag("exclusive")) x = delayed(x, axis, 1, sums ? 0 : 1);
  if (sums) x = cumsum(x, axis).to(x.dtype());
  for (int64_t reach = 1; !sums && reach < x.size(axis); reach *= 2) x = x * delayed(x, axis, reach, 1);
  return node.flag("reverse") ? flip(x, axis) : x;
}

Tensor unit_length(Call node) {
  const Tensor x = node[0];
  const Tensor length =
      norm(x, node.axis(-1, x.dim()), {.p = static_cast<double>(node.integer("p", 2)), .keepdim = true});
  return x / where(length == 0, 1, length);
}

}  // namespace

Importers reduction_importers() {
  return {
      {"ReduceSum", reduction(sum)},
      {"ReduceProd", reduction(prod)},
      {"ReduceMax", reduction(extreme<Reducer::max>)},
      {"ReduceMin", reduction(extreme<Reducer::min>)},
      {"ReduceMean",
       reduction([](const Tensor& x, const Axes& axes, Options options) { return mean(as_reals(x), axes, options); })},
      {"ReduceL1",
       reduction([](const Tensor& x, const Axes& axes, Options options) { return sum(abs(x), axes, options); })},
      {"ReduceL2", reduction([](const Tensor& x, const Axes& axes, Options options) {
         return norm(as_reals(x), axes, {.keepdim = options.keepdim});
       })},
      {"ReduceLogSum",
       reduction([](const Tensor& x, const Axes& axes, Options options) { return log(sum(x, axes, options)); })},
      {"ReduceLogSumExp", reduction(logsumexp)},
      {"ReduceSumSquare", reduction(sum_of_squares)},
      {"ArgMax", extreme_position(argmax)},
      {"ArgMin", extreme_position(argmin)},
      {"Softmax", softmax_like(softmax)},
      {"LogSoftmax", softmax_like(log_softmax)},
      {"Hardmax", softmax_like(hardmax)},
      {"CumSum", {"exclusive reverse", cumulate}},
      {"CumProd", {"exclusive reverse", cumulate}},
      {"LpNormalization", {"axis p", unit_length}},
  };
}

}  // namespace spool::onnx::imported
