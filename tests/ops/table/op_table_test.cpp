#include <algorithm>
#include <iterator>

#include "tests/ops/table/trial.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

/// A few roundings in the dtype, relative to the largest value.
double tolerance_for(DType dtype) {
  if (dtype == DType::bf16) return 4e-2;
  if (dtype == DType::f16) return 5e-3;
  return dtype == DType::f32 ? 1e-5 : 1e-12;
}

class EveryOp : public OnEachRow {
 protected:
  /// Compares values and gradients with those of contiguous f64 on the CPU.
  static void expect_like_reference(Setting setting) {
    SCOPED_TRACE(to_string(setting.dtype));
    setting.device = device();
    const Trial trial(row(), setting);
    const Trial reference(row(), {.rounded_to = setting.dtype, .batch = setting.batch});
    EXPECT_TRUE(near(trial.outputs(), reference.outputs(), tolerance_for(setting.dtype)));
    if (has(OpRow::kNoGradient) || !is_floating(setting.dtype)) return;
    EXPECT_TRUE(near(trial.grads(), reference.grads(), tolerance_for(setting.dtype)));
  }
};

TABLE_SUITE(EveryOp);

TEST_P(EveryOp, FirstAndSecondDerivativesMatchFiniteDifferences) {
  const Trial trial(row(), {.device = device()});
  if (has(OpRow::kNoGradient)) {
    EXPECT_TRUE(std::ranges::none_of(trial.outputs(), &Tensor::requires_grad));
    return;
  }
  EXPECT_TRUE(gradients_match([&] { return trial.outputs(); }, trial.parameters()));
  EXPECT_TRUE(near(trial.grads(true), trial.grads(), 1e-12));
  // Squaring makes the gradient that reaches the op depend on the inputs too.
  const auto gradient_of_squares = [&] {
    Tensors squares = trial.outputs();
    for (Tensor& each : squares) each = sum(square(each));
    return gradients(squares, trial.parameters(), {.create_graph = true});
  };
  EXPECT_TRUE(gradients_match(gradient_of_squares, trial.parameters()));
}

TEST_P(EveryOp, ValuesAndGradientsArePyTorchs) {
  if (has(OpRow::kRandom)) GTEST_SKIP();
  const Trial trial(row(), {.device = device(), .batch = 2});
  Tensors results = trial.outputs();
  Tensors seeds;
  if (!has(OpRow::kNoGradient)) {
    std::ranges::transform(results, std::back_inserter(seeds), weights_like);
    std::ranges::move(trial.grads(), std::back_inserter(results));
  }
  EXPECT_TRUE(matches_pytorch(row().name, trial.given(seeds), results));
}

TEST_P(EveryOp, EveryDTypeMatchesTheReference) {
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::f16}) expect_like_reference({.dtype = dtype});
  if (!has(OpRow::kIntegers)) return;
  for (const DType dtype : {DType::i64, DType::i32, DType::i16, DType::i8}) expect_like_reference({.dtype = dtype});
}

TEST_P(EveryOp, StridedInputsMatchTheReference) { expect_like_reference({.dtype = DType::f32, .strided = true}); }

TEST_P(EveryOp, OtherBatchSizesMatchTheReference) {
  for (const int64_t batch : {1, 1031}) expect_like_reference({.dtype = DType::f32, .batch = batch});
}

TEST_P(EveryOp, AnEmptyBatchWorks) {
  const Trial trial(row(), {.dtype = DType::f32, .device = device(), .batch = 0});
  if (has(OpRow::kNeedsElements)) {
    EXPECT_ERROR(trial.outputs(), "empty");
    return;
  }
  expect_like_reference({.dtype = DType::f32, .batch = 0});
  if (has(OpRow::kNoGradient)) return;
  // A parameter that took part in nothing has a gradient of zero, not garbage.
  for (const Tensor& grad : trial.grads()) EXPECT_TRUE(near(grad, zeros_like(grad), 0));
}

TEST_P(EveryOp, CompiledEqualsEager) {
  for (const auto& [dtype, batch] :
       {std::pair{DType::f32, 5}, {DType::bf16, 5}, {DType::f32, has(OpRow::kNeedsElements) ? 1 : 0}}) {
    const Trial trial(row(), {.dtype = dtype, .device = device(), .batch = batch});
    const auto everything = [&] {
      Tensors results = trial.outputs();
      if (!has(OpRow::kNoGradient)) std::ranges::move(trial.grads(), std::back_inserter(results));
      return results;
    };
    auto compiled = compile(everything);
    for (int call = 0; call < 3; ++call)
      EXPECT_TRUE(near(compiled(), everything(), tolerance_for(dtype))) << dtype << call;
    EXPECT_TRUE(batch == 0 || has(OpRow::kReadsValues) || compiled.stats().planned_runs > 0);
  }
}

}  // namespace
}  // namespace spool::testing
