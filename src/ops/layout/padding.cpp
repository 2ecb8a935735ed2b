#include "src/ops/layout/padding.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

/// The margins are not negative.
constexpr Op kFrame{
    .name = "pad",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& margins = call.attributes.as<Margins>();
      Shape shape = x.shape();
      for (int axis = 0; axis < x.dim(); ++axis) shape[axis] += int64_t{margins.before[axis]} + margins.after[axis];
      return {call.result(shape, x.dtype(), memory_order(x))};
    },
    .kernel =
        [](const Launch& launch) {
          const View& x = launch.inputs[0];
          const auto& margins = launch.attributes.as<Margins>();
          View inside = launch.outputs[0];
          for (int axis = 0; axis < x.shape.size(); ++axis) {
            const int64_t before = margins.before[axis];
            launch.sink.copy(launch.inputs[1], inside.narrow(axis, 0, before));
            launch.sink.copy(launch.inputs[1], inside.narrow(axis, before + x.shape[axis], margins.after[axis]));
            inside = inside.narrow(axis, before, x.shape[axis]);
          }
          launch.sink.copy(x, inside);
        },
    .gradient = [](const Saved& saved) -> Tensors {
      Margins cut = saved.attributes().as<Margins>();
      for (int axis = 0; axis < kMaxRank; ++axis) cut.set(axis, -cut.before[axis], -cut.after[axis]);
      return {pad(saved.grad(), cut)};
    },
};

/// Pads one axis with elements of `x` itself.
Tensor continued(const Tensor& x, int axis, const Margins& margins) {
  const int64_t size = x.size(axis);
  if (size == 0) fail("pad", "axis {} of {} is empty, so only a constant can pad it", axis, x.shape());
  const int64_t before = margins.before[axis];
  const Tensor positions = arange(before + size + margins.after[axis], {.device = x.device()}) - before;
  if (margins.mode == PadMode::circular) return index_select(x, axis, remainder(positions, size));
  if (margins.mode == PadMode::replicate) return index_select(x, axis, clamp(positions, 0, size - 1));
  const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
  return index_select(x, axis, abs(remainder(positions + (size - 1), period) - (size - 1)));
}

Tensor cut_and_padded(const Tensor& x, const Margins& margins, const Operand& value) {
  Tensor result = x;
  Margins added = margins;
  Axes padded_axes;
  bool reflects_twice = false;
  for (int axis = 0; axis < x.dim(); ++axis) {
    const int64_t start = std::max(-margins.before[axis], 0);
    const int64_t end = x.size(axis) - std::max(-margins.after[axis], 0);
    if (start > end)
      fail("pad", "cannot cut {} elements from axis {} of {}", start + x.size(axis) - end, axis, x.shape());
    if (!at_every_size(end - start == x.size(axis))) result = result.slice(axis, start, end);
    added.set(axis, std::max(margins.before[axis], 0), std::max(margins.after[axis], 0));
    const int64_t most = std::max(added.before[axis], added.after[axis]);
    if (!at_every_size(most == 0)) padded_axes.push_back(axis);
    reflects_twice |= margins.mode == PadMode::reflect && most > 0 && most >= end - start;
  }
  if (padded_axes.empty()) return result;
  if (added.mode == PadMode::constant) return apply(kFrame, {result, value.tensor()}, added);
  // ONNX's Pad neither wraps around nor reflects more than once, so those are exported as their parts.
  const bool is_plain = at_every_size(added.mode != PadMode::circular && !reflects_twice);
  const auto gathered = [&] {
    Tensor padded = result;
    for (const int64_t axis : padded_axes) padded = continued(padded, static_cast<int>(axis), added);
    return padded;
  };
  const OriginScope origin(added.mode == PadMode::circular ? "circular_pad" : "pad");
  return is_plain ? composite("pad", {result}, added, gathered) : gathered();
}

}  // namespace

void Margins::set(int axis, int64_t amount_before, int64_t amount_after) {
  constexpr int64_t kMost = int64_t{1} << 30;
  if (std::max(amount_before, amount_after) > kMost || std::min(amount_before, amount_after) < -kMost) {
    fail("pad", "the amounts must be within ±{}, but are {} and {}", kMost, amount_before, amount_after);
  }
  before.at(axis) = static_cast<std::int32_t>(amount_before);
  after.at(axis) = static_cast<std::int32_t>(amount_after);
}

Tensor pad(const Tensor& x, const Margins& margins, const Operand& value) {
  if (at_every_size(margins.before == Margins().before && margins.after == Margins().after)) return x;
  if (margins.mode != PadMode::constant) return cut_and_padded(x, margins, value);
  return composite("pad", {x, value.tensor()}, margins, [&] { return cut_and_padded(x, margins, value); });
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, const PadOptions& options) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.dim()) {
    fail("pad", "needs a pair of amounts for each of the last axes of {}, but got {} amounts", x.shape(),
         amounts.size());
  }
  if (options.mode != PadMode::constant && options.value.as<double>() != 0)
    fail("pad", "only the constant mode takes a value");
  Margins margins{.mode = options.mode};
  for (int pair = 0; 2 * pair < std::ssize(amounts); ++pair)
    margins.set(x.dim() - 1 - pair, amounts[2 * pair], amounts[2 * pair + 1]);
  return pad(x, margins, options.value);
}

}  // namespace spool
