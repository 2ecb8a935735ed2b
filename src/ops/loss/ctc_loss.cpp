#include <limits>

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/ordering.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/loss/ctc_paths.h"
#include "src/ops/loss/loss.h"

namespace spool {
namespace {

struct Lengths {
  int64_t longest = 0;
  int64_t total = 0;
};

Lengths check_lengths(std::string_view name, const Tensor& lengths, int64_t batch, int64_t limit) {
  require_indices("ctc_loss", name, lengths);
  require_shape("ctc_loss", name, lengths, {batch});
  Lengths found;
  for (const int64_t length : lengths.to_vector<int64_t>()) {
    if (length < 0 || length > limit) fail("ctc_loss", "{} must be from 0 to {}, but one is {}", name, limit, length);
    found = {std::max(found.longest, length), found.total + length};
  }
  return found;
}

/// [batch, longest], with blanks past each target's end.
Tensor padded_labels(const Tensor& targets, const Tensor& lengths, const Lengths& checked, int64_t blank) {
  const int64_t batch = lengths.size(0);
  if (targets.dim() == 1 ? targets.size(0) != checked.total : targets.size(0) != batch) {
    fail("ctc_loss", "the targets {} do not fit {} sequences with {} labels in all", targets.shape(), batch,
         checked.total);
  }
  const Tensor positions = arange(checked.longest, {.device = targets.device()});
  const Tensor is_label = positions < lengths.unsqueeze(1);
  if (targets.dim() == 2) return where(is_label, targets.slice(1, 0, checked.longest), blank);
  const Tensor starts = (cumsum(lengths, 0) - lengths).unsqueeze(1);
  return where(is_label, take(targets, 0, where(is_label, starts + positions, 0)), blank);
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
  const Shape& shape = log_probabilities.shape();
  require_floating("ctc_loss", log_probabilities);
  require_indices("ctc_loss", "the targets", targets);
  if (shape.size() != 3 || shape[0] == 0 || targets.dim() < 1 || targets.dim() > 2 || options.blank < 0 ||
      options.blank >= shape[2]) {
    fail("ctc_loss",
         "needs [time, batch, classes] with the blank {} among the classes, and targets of one or two axes, but got {} "
         "and {}",
         options.blank, shape, targets.shape());
  }
  const OriginScope origin("ctc_loss");
  const Device device = log_probabilities.device();
  const int64_t batch = shape[1];
  check_lengths("the input lengths", input_lengths, batch, shape[0]);
  const Lengths checked = check_lengths("the target lengths", target_lengths, batch, targets.size(-1));
  const Tensor frames = input_lengths.to(device).to(DType::i64);
  const Tensor lengths = target_lengths.to(device).to(DType::i64);

  const Tensor labels = padded_labels(targets.to(device), lengths, checked, options.blank);
  if ((sum(labels != options.blank) != checked.total).item<bool>())
    fail("ctc_loss", "a target holds the blank {}, which is not a label", options.blank);
  const Tensor classes =
      pad(stack({full_like(labels, options.blank), labels}, 2).flatten(1), {0, 1}, {.value = options.blank});
  const int64_t states = classes.size(1);
  const Tensor input = for_statistics(log_probabilities);
  const Tensor scores = gather(input.to(arithmetic_type(input.dtype())), 2, classes.expand({shape[0], batch, states}));
  const Tensor is_frame = (arange(shape[0], {.device = device}).unsqueeze(1) < frames).unsqueeze(2);
  // A blank can be skipped between two different labels.
  const Tensor may_skip = classes != pad(classes, {2, 0}, {.value = options.blank}).slice(1, 0, states);
  const Tensor skip_cost = where(may_skip, 0, full({}, kImpossible, {scores.dtype(), device}));
  const Tensor reached = ctc_paths(where(is_frame, clamp_min(scores, kImpossible), 0), skip_cost);

  const Tensor last = gather(reached, 0, frames.unsqueeze(1).expand({1, batch, states}))[0];
  const Tensor ends = gather(pad(last, {1, 0}, {.value = kImpossible}), 1, stack({2 * lengths, 2 * lengths + 1}, 1));
  const Tensor likelihood = logaddexp(ends.select(1, 0), ends.select(1, 1));
  const Tensor losses = where(likelihood < kImpossible / 2,
                              options.zero_infinity ? 0 : std::numeric_limits<double>::infinity(), -likelihood);
  return reduce_losses(options.reduction == Reduction::mean ? losses / maximum(lengths, 1) : losses, options.reduction)
      .to(input.dtype());
}

}  // namespace spool
