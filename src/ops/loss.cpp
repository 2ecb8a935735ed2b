#include "spool/ops/loss.h"

#include <limits>

#include "spool/ops/indexing.h"
#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/core/staging.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/pointwise.h"

namespace spool {
namespace {

Tensor reduce_losses(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

/// Stages the logits and targets, which are a launch's first two inputs, for `use`.
template <class Use>
void with_problem(const Launch& launch, const View& statistics, Use use) {
  const auto& options = launch.attributes.as<CrossEntropyOptions>();
  const Staged logits = Staged::input(launch.backend, launch.inputs[0]);
  const Staged targets = Staged::input(launch.backend, launch.inputs[1], DType::i64, {0});
  use(CrossEntropy{logits.view(), targets.view(), statistics, options.ignore_index, options.label_smoothing});
}

// Outputs: the loss, the rows' statistics, and the number of rows that count.
void forward_kernel(const Launch& launch) {
  Backend& backend = launch.backend;
  const Reduction reduction = launch.attributes.as<CrossEntropyOptions>().reduction;
  const View& loss = launch.outputs[0];
  const View& count = launch.outputs[2];
  const Shape& rows = launch.inputs[1].shape;
  if (rows[0] == 0)
    return backend.fill(loss, reduction == Reduction::mean ? std::numeric_limits<double>::quiet_NaN() : 0);

  const Scratch per_row(backend, loss.dtype, {2, rows[0]});
  const View losses = reduction == Reduction::none ? loss : per_row.view().select(0, 0);
  const View counted = per_row.view().select(0, 1);
  with_problem(launch, launch.outputs[1],
               [&](const CrossEntropy& problem) { backend.cross_entropy(problem, losses, counted); });
  if (reduction == Reduction::none) return;
  backend.reduce({Program::identity(2), loss.dtype, rows, std::array{losses, counted, loss, count}}, Reducer::sum, 1);
  if (reduction == Reduction::mean) backend.map(Program::of(Formula::divide), {loss, count, loss});
}

/// Inputs: logits, targets, statistics, and the gradient for each row's loss.
constexpr Op kBackward{
    .name = "cross_entropy_grad",
    .shape = [](const Call& call) -> Tensors { return {call.result(call.inputs[0].shape(), call.inputs[0].dtype())}; },
    .kernel =
        [](const Launch& launch) {
          with_problem(launch, launch.inputs[2], [&](const CrossEntropy& problem) {
            launch.backend.cross_entropy_backward(problem, launch.inputs[3], launch.outputs[0]);
          });
        },
};

Tensor smoothed(const Tensor& losses, const Tensor& log_probabilities, int class_axis, double smoothing) {
  return smoothing == 0 ? losses : losses * (1 - smoothing) - mean(log_probabilities, class_axis) * smoothing;
}

/// For logits [rows, classes] and class indices [rows].
constexpr Op kCrossEntropy{
    .name = "cross_entropy",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& logits = call.inputs[0];
      const bool per_row = call.attributes.as<CrossEntropyOptions>().reduction == Reduction::none;
      return {call.result(per_row ? Shape{logits.size(0)} : Shape{}, logits.dtype()),
              call.result({logits.size(0), 2}, logits.dtype()), call.result({}, logits.dtype())};
    },
    .kernel = forward_kernel,
    .saves = {.inputs = 0b11, .outputs = 0b110},
    .gradient = [](const Saved& saved) -> Tensors {
      const bool is_mean = saved.attributes().as<CrossEntropyOptions>().reduction == Reduction::mean;
      const Tensor row_grads = (is_mean ? saved.grad() / saved.output(2) : saved.grad()).expand(saved.input_shape(1));
      return {apply(kBackward, {saved.input(0), saved.input(1), saved.output(1), row_grads}, saved.attributes())};
    },
    .spelled_out = [](const Call& call) -> Tensors {
      const auto& [ignore_index, reduction, smoothing] = call.attributes.as<CrossEntropyOptions>();
      const Tensor log_probabilities = log_softmax(call.inputs[0], 1);
      const Tensor counted = call.inputs[1] != ignore_index;
      const Tensor picked = gather(log_probabilities, 1, where(counted, call.inputs[1], 0).unsqueeze(1)).squeeze(1);
      const Tensor losses = where(counted, smoothed(-picked, log_probabilities, 1, smoothing), 0);
      return {reduction == Reduction::mean ? sum(losses) / sum(counted) : reduce_losses(losses, reduction)};
    },
    .differentiable_outputs = 1,
};

Tensor with_probabilities(const Tensor& logits, const Tensor& targets, int class_axis,
                          const CrossEntropyOptions& options) {
  if (targets.shape() != logits.shape()) {
    fail("cross_entropy", "floating-point targets are probabilities and need the logits' shape {}, but have {}",
         logits.shape(), targets.shape());
  }
  if (options.ignore_index >= 0) fail("cross_entropy", "ignore_index needs class indices as targets");
  const Tensor log_probabilities = log_softmax(logits, class_axis);
  // A class that is masked with -inf and has probability 0 adds nothing.
  const Tensor terms = where(log_probabilities == -std::numeric_limits<double>::infinity(), 0, log_probabilities);
  const Tensor losses = -sum(targets * where(targets == 0, terms, log_probabilities), class_axis);
  return reduce_losses(smoothed(losses, log_probabilities, class_axis, options.label_smoothing), options.reduction);
}

Tensor with_indices(const Tensor& logits, const Tensor& targets, int class_axis, const CrossEntropyOptions& options) {
  Shape samples = logits.shape();
  samples.erase(class_axis);
  if (targets.shape() != samples || targets.dtype() == DType::boolean) {
    fail("cross_entropy", "logits {} need integer targets of shape {}, but they are {} {}", logits.shape(), samples,
         targets.dtype(), targets.shape());
  }
  Axes classes_last = all_axes(logits.dim());
  classes_last.erase(class_axis);
  classes_last.push_back(class_axis);
  const Tensor rows =
      (logits.dim() > 2 ? logits.permute(classes_last) : logits).reshape({samples.numel(), logits.size(class_axis)});
  const Tensor loss = apply(kCrossEntropy, {rows, targets.flatten()}, options);
  return options.reduction == Reduction::none ? loss.reshape(samples) : loss;
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require_floating("cross_entropy", logits);
  const int class_axis = logits.dim() > 1 ? 1 : 0;
  if (logits.dim() == 0 || logits.size(class_axis) == 0) {
    fail("cross_entropy", "the logits {} have no classes", logits.shape());
  }
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("cross_entropy", "label_smoothing must be between 0 and 1, but is {}", options.label_smoothing);
  }
  const auto compute = is_floating(targets.dtype()) ? with_probabilities : with_indices;
  const OriginScope origin("cross_entropy");
  const Tensor scores = for_statistics(logits);
  return compute(scores.to(arithmetic_type(scores.dtype())), targets, class_axis, options).to(scores.dtype());
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const MseLossOptions& options) {
  require_floating("mse_loss", input);
  if (input.shape() != target.shape()) fail("mse_loss", "shapes differ: {} and {}", input.shape(), target.shape());
  return reduce_losses(square(for_statistics(input) - for_statistics(target)), options.reduction);
}

}  // namespace spool
