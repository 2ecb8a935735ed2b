#include "tests/ops/table/op_table.h"

namespace spool::testing {

std::vector<OpRow> shape_rows() {
  const Inputs one{real({kBatch, 4, 6})};
  const Inputs pair{real({kBatch, 4, 6}), real({kBatch, 4, 6})};
  return {
      op("reshape", one, kIntegers, [](In x) { return x[0].reshape({x[0].size(0) * 2, 12}); }),
      op("flatten", one, kIntegers, [](In x) { return x[0].flatten(0, 1); }),
      op("flatten_trailing", one, kIntegers, [](In x) { return flatten(x[0], 1); }),
      op("permute", one, kIntegers, [](In x) { return x[0].permute({2, 0, 1}).contiguous(); }),
      op("transpose", one, kIntegers, [](In x) { return x[0].transpose(-1, 1).flatten(1); }),
      op("expand", {real({kBatch, 1, 6})}, kIntegers, [](In x) { return x[0].expand({2, -1, 4, 6}); }),
      op("squeeze", {real({kBatch, 1, 6})}, kIntegers, [](In x) { return x[0].squeeze(1).unsqueeze(-1); }),
      op("slice", one, kIntegers, [](In x) { return x[0].slice(2, 1, -1, 2) * x[0].slice(2, -2); }),
      op("select", one, kIntegers, [](In x) { return x[0].select(1, -1) * x[0].select(1, 1); }),
      op("cat", {real({kBatch, 2, 6}), real({kBatch, 3, 6})}, kIntegers,
         [](In x) { return cat({x[0], x[1], x[0]}, 1); }),
      op("stack", pair, kIntegers, [](In x) { return stack(x, -1); }),
      several("split", one, kIntegers, [](In x) { return split(x[0], 4, 2); }),
      op("chunk", one, kIntegers, [](In x) { return chunk(x[0], 3, 2).at(1); }),
      several("unbind", one, kIntegers, [](In x) { return unbind(x[0], 1); }),
      op("index_select", {real({kBatch, 4, 6}), indices(4, {7})}, kIntegers,
         [](In x) { return index_select(x[0], 1, x[1]); }),
      op("embedding", {indices(5, {kBatch, 4}), real({5, 18})}, [](In x) { return embedding(x[0], x[1]); }),
      op("gather", {real({kBatch, 5}), indices(5, {kBatch, 7})}, kIntegers, [](In x) { return gather(x[0], 1, x[1]); }),
      op("creation", one, kIntegers,
         [](In x) {
           const TensorOptions like{.dtype = x[0].dtype(), .device = x[0].device()};
           return x[0] * ones_like(x[0]) + full({x[0].size(0), 1, 6}, 2, like) + arange(6, like);
         }),
      several("split_with_sizes", one, kIntegers, [](In x) { return split_with_sizes(x[0], {1, 3, 2}, 2); }),
      op("pad", one, kIntegers, [](In x) { return pad(x[0], {2, -1, 0, 3}, {.value = 2}); }),
      op("pad_reflect", one, kIntegers, [](In x) { return pad(x[0], {2, 3}, {.mode = PadMode::reflect}); }),
      op("pad_replicate", one, kIntegers, [](In x) { return pad(x[0], {2, 3}, {.mode = PadMode::replicate}); }),
      op("pad_circular", one, kIntegers, [](In x) { return pad(x[0], {2, 3}, {.mode = PadMode::circular}); }),
      op("tile", one, kIntegers, [](In x) { return tile(x[0], {2, 1, 3, 2}); }),
      op("repeat_interleave", one, kIntegers, [](In x) { return repeat_interleave(x[0], 3, 1); }),
      op("flip", one, kIntegers, [](In x) { return flip(x[0], {0, 2}); }),
      op("roll", one, kIntegers, [](In x) { return roll(x[0], 2, 1) + roll(x[0], -7, 2); }),
      op("triangles", one, kIntegers, [](In x) { return tril(x[0], 1) + 2 * triu(x[0], -1); }),
      op("diagonal", one, kIntegers, [](In x) { return diagonal(x[0], 1, 2); }),
      op("pixel_shuffle", {real({kBatch, 8, 2, 3})}, kIntegers, [](In x) { return pixel_shuffle(x[0], 2); }),
      op("pixel_unshuffle", {real({kBatch, 2, 4, 6})}, kIntegers, [](In x) { return pixel_unshuffle(x[0], 2); }),
      op("gather_a_part", {real({kBatch, 5, 4}), indices(5, {kBatch, 7, 2})}, kIntegers,
         [](In x) { return gather(x[0], 1, x[1]); }),
      op("index", {real({5, 4, 3}), indices(5, {kBatch, 1}), indices(4, {2})}, kIntegers,
         [](In x) { return index(x[0], {x[1], x[2]}); }),
      op("scatter", {real({kBatch, 7, 4}), indices(7, {kBatch, 1, 3}), real({kBatch, 2, 3})}, kIntegers,
         [](In x) { return scatter(x[0], 1, cat({x[1], remainder(x[1] + 2, 7)}, 1), x[2]); }),
      op("scatter_a_number", {real({kBatch, 7}), indices(7, {kBatch, 3})}, kIntegers,
         [](In x) { return scatter(x[0], 1, x[1], 2); }),
      op("scatter_add", {real({kBatch, 5, 4}), indices(5, {kBatch, 7, 3}), real({kBatch, 7, 3})}, kIntegers,
         [](In x) { return scatter_add(x[0], 1, x[1], x[2]); }),
      op("index_add", {real({kBatch, 5}), indices(5, {7}), real({kBatch, 7})}, kIntegers,
         [](In x) { return index_add(x[0], 1, x[1], x[2]); }),
      op("index_copy", {real({kBatch, 5}), indices(5, {1}), real({kBatch, 1})}, kIntegers,
         [](In x) { return index_copy(x[0], 1, x[1], x[2]); }),
      op("one_hot", {indices(5, {kBatch, 2})}, kNoGradient, [](In x) { return one_hot(x[0], 5); }),
      op("masked_select", one, kIntegers | kReadsValues, [](In x) { return masked_select(x[0], x[0] > 0); }),
      op("nonzero", one, kIntegers | kNoGradient | kReadsValues, [](In x) { return nonzero(x[0] > 0); }),
      op("ranges", {real({kBatch, 4, 4})},
         [](In x) {
           const TensorOptions like{.dtype = x[0].dtype(), .device = x[0].device()};
           return x[0] * eye(4, like) + linspace(-1, 2, 4, like) + arange(1, -1, -0.5, like);
         }),
  };
}

}  // namespace spool::testing
