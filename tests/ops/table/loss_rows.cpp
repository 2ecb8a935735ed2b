#include "tests/ops/table/op_table.h"

namespace spool::testing {

std::vector<OpRow> loss_rows() {
  const Inputs classified{real({kBatch, 21}), indices(21, {kBatch})};
  const Inputs weighted{real({kBatch, 4, 3}), indices(4, {kBatch, 3}), positive({4})};
  const Inputs pair{real({kBatch, 5}), real({kBatch, 5})};
  const Inputs binary{real({kBatch, 5}), real({kBatch, 5}), positive({5}), positive({5})};
  const Inputs transcribed{real({9, kBatch, 5}), indices(4, {kBatch, 3}), lengths(3), lengths(4)};
  const Difference skips_impossible = number_for_nan("a class whose probability is 0 adds nothing");
  return {
      op("cross_entropy", classified, [](In x) { return cross_entropy(x[0], x[1]); }).but(kCancelsLater),
      op("cross_entropy_of_many_classes", {real({kBatch, 700}), indices(700, {kBatch})},
         [](In x) { return cross_entropy(x[0], x[1], {.reduction = Reduction::sum}); })
          .but(kCancelsLater),
      op("cross_entropy_with_options", {real({kBatch, 3, 4}), indices(3, {kBatch, 4})},
         [](In x) {
           return cross_entropy(x[0], x[1], {.ignore_index = 1, .reduction = Reduction::none, .label_smoothing = 0.1});
         })
          .but(number_for_nan("an ignored sample has no gradient, whatever its logits")),
      op("cross_entropy_with_probabilities", {real({kBatch, 5}), positive({kBatch, 5})},
         [](In x) { return cross_entropy(x[0], x[1], {.label_smoothing = 0.1}); }),
      op("mse_loss", {real({kBatch, 5}), real({kBatch, 5})}, [](In x) { return mse_loss(x[0], x[1]); }),
      op("cross_entropy_with_weights", weighted,
         [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 1, .label_smoothing = 0.2}); }),
      op("cross_entropy_with_weighted_probabilities", {real({kBatch, 5}), positive({kBatch, 5}), positive({5})},
         [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.1}); }),
      op("nll_loss", weighted, [](In x) { return nll_loss(x[0], x[1], {.weight = x[2]}); }),
      op("l1_loss", pair, [](In x) { return l1_loss(x[0], x[1], {.reduction = Reduction::sum}); }).but(kFlushes),
      op("huber_loss", pair, [](In x) { return huber_loss(x[0], x[1], {.delta = 0.7}); }),
      op("smooth_l1_loss", pair,
         [](In x) { return smooth_l1_loss(x[0], x[1], {.reduction = Reduction::none, .beta = 0.7}); }),
      op("binary_cross_entropy", binary,
         [](In x) { return binary_cross_entropy(sigmoid(x[0]), sigmoid(x[1]), {.weight = x[2]}); }),
      op("binary_cross_entropy_with_logits", binary,
         [](In x) {
           return binary_cross_entropy_with_logits(x[0], sigmoid(x[1]), {.weight = x[2], .pos_weight = x[3]});
         })
          .but(kFlushes)
          .but(number_for_nan("a class whose share is 0 adds nothing, even at an infinite logit")),
      op("kl_div", pair,
         [](In x) { return kl_div(log_softmax(x[0], 1), softmax(x[1], 1), {.reduction = Reduction::batchmean}); })
          .but(skips_impossible),
      op("kl_div_of_logarithms", pair, [](In x) { return kl_div(x[0], x[1], {.log_target = true}); })
          .but(skips_impossible),
      op("ctc_loss", transcribed, kNoExport | kReadsValues,
         [](In x) { return ctc_loss(log_softmax(x[0], 2), x[1] + 1, x[2] + 6, x[3] - 1); })
          .but(skips_impossible),
  };
}

}  // namespace spool::testing
