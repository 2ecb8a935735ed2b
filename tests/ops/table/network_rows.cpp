#include "tests/ops/table/op_table.h"

namespace spool::testing {

std::vector<OpRow> network_rows() {
  const InputSpec images = real({kBatch, 4, 9, 7});
  const Inputs heads{real({kBatch, 2, 4, 3}), real({kBatch, 2, 5, 3}), real({kBatch, 2, 5, 6})};
  const Difference hides_scores = number_for_nan("a masked score is replaced, where PyTorch adds -inf to it");
  return {
      op("matmul", {real({kBatch, 20}), real({20, 17})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_over_batch", {real({4, kBatch}), real({kBatch, 5})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_batched", {real({kBatch, 1, 4, 5}), real({2, 5, 6})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_vectors", {real({5}), real({kBatch, 5, 5})}, [](In x) { return matmul(matmul(x[0], x[1]), x[0]); }),
      op("linear", {real({kBatch, 20}), real({24, 20}), real({24})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("linear_3d", {real({kBatch, 2, 5}), real({7, 5}), real({7})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("linear_to_one", {real({kBatch, 5}), real({1, 5}), real({1})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("batch_norm_training", {images, real({4}), real({4})},
         [](In x) { return batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true}); })
          .but(kCancelsLater),
      op("batch_norm_plain", {real({kBatch, 3, 5})}, [](In x) { return batch_norm(x[0], {}, {}, {.training = true}); }),
      op("batch_norm_eval", {images, real({4}), positive({4}), real({4}), real({4})},
         [](In x) { return batch_norm(x[0], x[1], x[2], {.weight = x[3], .bias = x[4]}); })
          .but(kFlushes),
      op("einsum_product", {real({kBatch, 3, 4}), real({kBatch, 5, 4}), real({5, 2})},
         [](In x) { return einsum("bij,bkj,kl->lbi", x); }),
      op("einsum_implicit", {real({kBatch, 3, 3}), real({4})}, [](In x) { return einsum("...ii,j", x); }),
      op("layer_norm", {real({kBatch, 3, 4, 5}), real({4, 5}), real({4, 5})},
         [](In x) { return layer_norm(x[0], {4, 5}, {x[1], x[2]}); })
          .but(kCancelsLater)
          .but(kFlushes),
      op("layer_norm_plain", {real({kBatch, 19})}, [](In x) { return layer_norm(x[0], {19}); }).but(kCancelsLater),
      op("rms_norm", {real({kBatch, 3, 19}), real({19})}, [](In x) { return rms_norm(x[0], {19}, {x[1]}); })
          .but(kFlushes),
      op("group_norm", {images, real({4}), real({4})}, [](In x) { return group_norm(x[0], 2, {x[1], x[2]}); })
          .but(kCancelsLater),
      op("instance_norm", {real({kBatch, 4, 9}), real({4})}, [](In x) { return instance_norm(x[0], {.bias = x[1]}); }),
      op("attention", heads, [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2]); }).but(kCancelsLater),
      op("attention_causal", heads,
         [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.3}); })
          .but(hides_scores),
      op("attention_masked", {heads[0], heads[1], heads[2], indices(3, {4, 5})},
         [](In x) {
           return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3] * tril(ones_like(x[3]), -1) > 0});
         })
          .but(hides_scores),
      op("attention_with_bias", {heads[0], heads[1], heads[2], real({2, 4, 5})},
         [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]}); })
          .but(hides_scores),
  };
}

}  // namespace spool::testing
