#include "tests/ops/table/op_table.h"

// Ops that read a tensor at many places: grids, patches, frames, pairs and bags.

namespace spool::testing {
namespace {

Tensor offsets_for(const Tensor& like) { return tensor<int64_t>({0, 2, 2, 3}).to(like.device()); }

/// Four bags of a vector of seven indices, one of them empty.
Tensor bags_of(In x, BagOptions options) {
  options.offsets = offsets_for(x[0]);
  return embedding_bag(x[1], x[0], options);
}

}  // namespace

std::vector<OpRow> sampling_rows() {
  using enum Interpolation;
  using enum GridPadding;
  const Inputs sampled{real({kBatch, 2, 4, 5}), ordinary({kBatch, 3, 2, 2})};
  const Inputs points{ordinary({kBatch, 4, 3}), ordinary({5, 3})};
  const Difference skips_far_taps = number_for_nan("a neighbour whose weight is 0 takes no part");
  const Difference cancels_sooner{Difference::Kind::nan_for_infinity,
                                  "a place's gradient sums its taps in another order"};
  const Difference by_products{Difference::Kind::spreads_infinity,
                               "every sample is a term of every frequency's product"};
  return {
      op("grid_sample", sampled, [](In x) { return grid_sample(x[0], x[1]); }).but(skips_far_taps).but(cancels_sooner),
      op("grid_sample_border", sampled, [](In x) { return grid_sample(x[0], x[1], {linear, border, true}); })
          .but(skips_far_taps)
          .but(cancels_sooner),
      op("grid_sample_nearest", sampled, [](In x) { return grid_sample(x[0], x[1], {nearest, reflection}); }),
      op("grid_sample_cubic", {ordinary({kBatch, 2, 4, 5}), sampled[1]},
         [](In x) { return grid_sample(x[0], x[1], {cubic, reflection, true}) + grid_sample(x[0], x[1], {cubic}); }),
      op("grid_sample_3d", {ordinary({kBatch, 2, 3, 4, 2}), ordinary({kBatch, 2, 1, 3, 3})},
         [](In x) { return grid_sample(x[0], x[1], {linear, reflection}); })
          .but(skips_far_taps),
      several("affine_grid", {ordinary({kBatch, 2, 3}), ordinary({kBatch, 3, 4})},
              [](In x) {
                return Tensors{affine_grid(x[0], {x[0].size(0), 1, 3, 4}),
                               affine_grid(x[1], {x[1].size(0), 1, 2, 4, 3}, {.align_corners = true})};
              }),
      op("unfold", {real({kBatch, 2, 5, 6})},
         [](In x) { return unfold(x[0], {2, 3}, {.dilation = {2, 1}, .padding = {1, 0}, .stride = 2}); }),
      op("fold", {real({kBatch, 12, 6})},
         [](In x) { return fold(x[0], {5, 6}, {2, 3}, {.dilation = {2, 1}, .padding = {1, 0}, .stride = 2}); }),
      op("unfold_an_axis", {real({kBatch, 9, 2})}, kIntegers, [](In x) { return x[0].unfold(1, 4, 2); }),
      op("stft", {ordinary({kBatch, 30}), ordinary({5})}, [](In x) { return stft(x[0], 8, {.window = x[1]}); })
          .but(by_products),
      op("stft_in_stages", {ordinary({kBatch, 80})},
         [](In x) { return stft(x[0], 70, {.hop_length = 7, .center = false, .normalized = true, .onesided = false}); })
          .but(by_products),
      several(
          "cdist", points,
          [](In x) { return Tensors{cdist(x[0], x[1]), cdist(x[0], x[1], {.p = 1}), cdist(x[0], x[1], {.p = 3})}; }),
      op("cdist_by_product", {ordinary({kBatch, 2, 9}), ordinary({26, 9})}, [](In x) { return cdist(x[0], x[1]); }),
      op("embedding_bag", {real({5, 3}), indices(5, {kBatch, 4}), ordinary({kBatch, 4})},
         [](In x) { return embedding_bag(x[1], x[0], {.mode = BagMode::sum, .per_sample_weights = x[2]}); }),
      op("embedding_bag_max", {ordinary({5, 3}), indices(5, {kBatch, 2})},
         [](In x) { return embedding_bag(x[1], x[0], {.mode = BagMode::max, .padding_idx = -1}); }),
      op("embedding_bag_with_offsets", {ordinary({5, kBatch}), indices(5, {7})},
         [](In x) { return bags_of(x, {.padding_idx = 2}); }),
      op("embedding_bag_max_with_offsets", {ordinary({5, kBatch}), indices(5, {7})}, kNoExport,
         [](In x) { return bags_of(x, {.mode = BagMode::max}); }),
  };
}

}  // namespace spool::testing
