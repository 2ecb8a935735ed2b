#include "tests/ops/table/op_table.h"

namespace spool::testing {

std::vector<OpRow> reduction_rows() {
  const Inputs one{real({kBatch, 5, 18})};
  return {
      op("sum", one, kIntegers, [](In x) { return sum(x[0]); }),
      op("sum_leading", one, kIntegers, [](In x) { return sum(x[0], {0}); }),
      op("sum_apart", one, kIntegers, [](In x) { return sum(x[0], {0, 2}, {.keepdim = true}); }),
      op("sum_nothing", one, kIntegers, [](In x) { return sum(x[0], {}); }),
      op("mean", one, [](In x) { return mean(x[0], {1}) + mean(x[0], {-1, 1}).unsqueeze(1); }),
      op("max", one, kIntegers, [](In x) { return max(x[0], -1); }).but(kStopsGradients),
      op("min", one, kIntegers | kNeedsElements, [](In x) { return min(x[0], {0, 1}) + min(x[0]); })
          .but(kStopsGradients),
      op("argmax", one, kIntegers | kNoGradient, [](In x) { return argmax(x[0], 1); }),
      op("var", one, [](In x) { return var(x[0], {1, 2}); }),
      op("var_over_batch", one, [](In x) { return var(x[0], {0, 1}, {.correction = 0}); }),
      op("softmax", one, [](In x) { return softmax(x[0], 1); }),
      op("log_softmax", one, [](In x) { return log_softmax(x[0], -1); }),
      op("argmin", one, kIntegers | kNoGradient, [](In x) { return argmin(x[0], -1, {.keepdim = true}); }),
      op("prod", {real({kBatch, 3, 2})}, kIntegers, [](In x) { return prod(x[0], {1, 2}); }),
      several("any_and_all", one, kIntegers | kNoGradient,
              [](In x) { return Tensors{any(x[0] > 1, 1), all(x[0] > -1, {0, 1}), any(x[0] > 9)}; }),
      op("stddev", one, [](In x) { return stddev(x[0], {1, 2}); }),
      op("logsumexp", one, [](In x) { return logsumexp(x[0], {1}); }),
      several("norms", one,
              [](In x) {
                return Tensors{norm(x[0], 1), norm(x[0], 2, {.p = 1}), norm(x[0], 2, {.p = 3, .keepdim = true}),
                               norm(x[0], 1, {.p = INFINITY})};
              })
          .but(kCancelsLater),
      op("normalize", one, [](In x) { return normalize(x[0]); }),
      op("cumsum", one, kIntegers, [](In x) { return cumsum(x[0], 1) + cumsum(x[0], -1); }),
      op("sort", one, kIntegers,
         [](In x) { return sort(x[0], 1).values * sort(x[0], -1, {.descending = true}).values; }),
      op("argsort", {real({kBatch, 70})}, kIntegers | kNoGradient, [](In x) { return argsort(x[0]); }),
      op("topk", {real({kBatch, 40})}, kIntegers,
         [](In x) { return topk(x[0], 2).values + topk(x[0], 2, 1, {.largest = false}).values; }),
      op("median", one, kIntegers,
         [](In x) {
           return median(x[0], 1).values + median(x[0], -1, {.keepdim = true}).values.slice(1, 0, 1).squeeze(1);
         }),
      op("median_position", one, kIntegers | kNoGradient, [](In x) { return median(x[0], 2).indices; }),
      op("median_of_all", one, kIntegers | kNeedsElements, [](In x) { return median(x[0]); }),
      op("argmax_of_all", one, kIntegers | kNoGradient | kNeedsElements,
         [](In x) { return argmax(x[0]) - argmin(x[0]); }),
      op("searchsorted", {real({kBatch, 11}), real({kBatch, 5})}, kIntegers | kNoGradient,
         [](In x) {
           return searchsorted(sort(x[0]).values, x[1]) +
                  searchsorted(sort(x[0]).values, x[0], {.right = true}).slice(1, 6);
         }),
  };
}

}  // namespace spool::testing
