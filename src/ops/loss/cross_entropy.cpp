#include <limits>

#include "spool/ops/indexing.h"
#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/ir/staging.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/loss/loss.h"

namespace spool {
namespace {

struct Settings {
  int64_t ignore_index;
  Reduction reduction;  ///< Not `batchmean`.
  double label_smoothing;
};

/// From the logits and the targets, which are a launch's first two inputs.
ir::ClassScores scores_of(const Launch& launch, const View& statistics) {
  const auto& options = launch.attributes.as<Settings>();
  return {staged_input(launch.sink, launch.inputs[0]), staged_input(launch.sink, launch.inputs[1], DType::i64, {0}),
          statistics, options.ignore_index, options.label_smoothing};
}

// Outputs: the loss, the rows' statistics, and the number of rows that count.
void forward_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const Reduction reduction = launch.attributes.as<Settings>().reduction;
  const View& loss = launch.outputs[0];
  const View& count = launch.outputs[2];
  const Shape& rows = launch.inputs[1].shape;
  if (rows[0] == 0) return sink.fill(loss, reduction == Reduction::mean ? std::numeric_limits<double>::quiet_NaN() : 0);

  const View per_row = sink.scratch(loss.dtype, {2, rows[0]});
  const View losses = reduction == Reduction::none ? loss : per_row.select(0, 0);
  const View counted = per_row.select(0, 1);
  sink.emit(ir::CrossEntropy{scores_of(launch, launch.outputs[1]), losses, counted});
  if (reduction == Reduction::none) return;
  sink.emit(ir::Reduction{{Program::identity(2), loss.dtype, rows, {losses, counted, loss, count}}, Reducer::sum});
  if (reduction == Reduction::mean) sink.map(Program::of(Formula::divide), {loss, count, loss});
}

/// Inputs: logits, targets, statistics, and the gradient for each row's loss.
constexpr Op kBackward{
    .name = "cross_entropy_grad",
    .shape = [](const Call& call) -> Tensors { return {call.result(call.inputs[0].shape(), call.inputs[0].dtype())}; },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::CrossEntropyGrad{scores_of(launch, launch.inputs[2]), launch.inputs[3], launch.outputs[0]});
        },
};

/// From elementary ops, for log-probabilities [rows, classes] and class indices [rows].
Tensor from_log_probabilities(const Tensor& log_probabilities, const Tensor& targets, const Tensor& weight,
                              const Settings& settings) {
  const auto [ignore_index, reduction, smoothing] = settings;
  const Tensor counted = targets.to(DType::i64) != ignore_index;
  const Tensor classes = where(counted, targets.to(DType::i64), 0);
  const Tensor terms = weight.defined() ? log_probabilities * weight : log_probabilities;
  Tensor losses = -gather(terms, 1, classes.unsqueeze(1)).squeeze(1);
  if (smoothing != 0) losses = losses * (1 - smoothing) - mean(terms, 1) * smoothing;
  losses = where(counted, losses, 0);
  if (reduction != Reduction::mean) return reduce_losses(losses, reduction);
  return sum(losses) / sum(weight.defined() ? where(counted, index_select(weight, 0, classes), 0) : counted);
}

/// For logits [rows, classes] and class indices [rows].
constexpr Op kCrossEntropy{
    .name = "cross_entropy",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& logits = call.inputs[0];
      const bool per_row = call.attributes.as<Settings>().reduction == Reduction::none;
      return {call.result(per_row ? Shape{logits.size(0)} : Shape{}, logits.dtype()),
              call.result({logits.size(0), 2}, logits.dtype()), call.result({}, logits.dtype())};
    },
    .kernel = forward_kernel,
    .saves = {.inputs = 0b11, .outputs = 0b110},
    .gradient = [](const Saved& saved) -> Tensors {
      const bool is_mean = saved.attributes().as<Settings>().reduction == Reduction::mean;
      const Tensor row_grads = (is_mean ? saved.grad() / saved.output(2) : saved.grad()).expand(saved.input_shape(1));
      return {apply(kBackward, {saved.input(0), saved.input(1), saved.output(1), row_grads}, saved.attributes())};
    },
    .decomposition = [](const Call& call) -> Tensors {
      return {
          from_log_probabilities(log_softmax(call.inputs[0], 1), call.inputs[1], {}, call.attributes.as<Settings>())};
    },
    .differentiable_outputs = 1,
    .index_input =
        [](const Call& call) {
          return IndexInput{1, call.inputs[0].size(1), call.attributes.as<Settings>().ignore_index};
        },
};

struct Problem {
  std::string_view op;
  Tensor scores;
  bool are_logits;
  int class_axis;
};

Tensor with_probabilities(const Problem& problem, const Tensor& targets, const CrossEntropyOptions& options) {
  const auto& [op, scores, are_logits, class_axis] = problem;
  if (targets.shape() != scores.shape()) {
    fail(op, "floating-point targets are probabilities and need the logits' shape {}, but have {}", scores.shape(),
         targets.shape());
  }
  if (options.ignore_index >= 0) fail(op, "ignore_index needs class indices as targets");
  const Tensor log_probabilities = are_logits ? log_softmax(scores, class_axis) : scores;
  const int64_t classes = scores.size(class_axis);
  const double smoothing = options.label_smoothing;
  Tensor shares = smoothing == 0 ? targets : targets * (1 - smoothing) + smoothing / static_cast<double>(classes);
  if (options.weight.defined()) shares = shares * options.weight.reshape(along_axis(class_axis, scores.dim(), classes));
  // A class that is masked with -inf and has probability 0 adds nothing.
  const Tensor is_void = logical_and(shares == 0, log_probabilities == -std::numeric_limits<double>::infinity());
  return reduce_losses(-sum(shares * where(is_void, 0, log_probabilities), class_axis), options.reduction);
}

Tensor with_indices(const Problem& problem, const Tensor& targets, const CrossEntropyOptions& options) {
  const auto& [op, scores, are_logits, class_axis] = problem;
  Shape samples = scores.shape();
  samples.erase(class_axis);
  if (targets.shape() != samples || targets.dtype() == DType::boolean) {
    fail(op, "logits {} need integer targets of shape {}, but they are {} {}", scores.shape(), samples, targets.dtype(),
         targets.shape());
  }
  Axes classes_last = all_axes(scores.dim());
  classes_last.erase(class_axis);
  classes_last.push_back(class_axis);
  const Tensor rows =
      (scores.dim() > 2 ? scores.permute(classes_last) : scores).reshape({samples.numel(), scores.size(class_axis)});
  const bool per_sample = options.reduction == Reduction::none || options.reduction == Reduction::batchmean;
  const Settings settings{options.ignore_index, per_sample ? Reduction::none : options.reduction,
                          options.label_smoothing};
  const Tensor loss = are_logits && !options.weight.defined()
                          ? apply(kCrossEntropy, {rows, targets.flatten()}, settings)
                          : from_log_probabilities(are_logits ? log_softmax(rows, 1) : rows, targets.flatten(),
                                                   options.weight, settings);
  return per_sample ? reduce_losses(loss.reshape(samples), options.reduction) : loss;
}

Tensor classification_loss(std::string_view op, const Tensor& input, bool are_logits, const Tensor& targets,
                           const CrossEntropyOptions& options) {
  require_floating(op, input);
  const int class_axis = input.dim() > 1 ? 1 : 0;
  if (input.dim() == 0 || input.size(class_axis) == 0) fail(op, "the logits {} have no classes", input.shape());
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail(op, "label_smoothing must be between 0 and 1, but is {}", options.label_smoothing);
  }
  require_shape(op, "the weight", options.weight, {input.size(class_axis)});
  const auto compute = is_floating(targets.dtype()) ? with_probabilities : with_indices;
  const OriginScope origin(op);
  const Tensor scores = for_statistics(input);
  return compute({op, scores.to(arithmetic_type(scores.dtype())), are_logits, class_axis}, targets, options)
      .to(scores.dtype());
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  return classification_loss("cross_entropy", logits, true, targets, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets, const CrossEntropyOptions& options) {
  return classification_loss("nll_loss", log_probabilities, false, targets, options);
}

}  // namespace spool
