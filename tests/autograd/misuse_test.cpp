#include "tests/support/testing.h"

// Programs that look right, and would get a wrong gradient or lose a parameter's values if nothing stopped them.

namespace spool::testing {
namespace {

DEVICE_SUITE(Misuse);

TEST_P(Misuse, AForwardPassCannotWriteIntoAViewOfAParameter) {
  const Tensor positions = parameter(reals({1, 2, 3}));
  const Tensor w = parameter(reals({5, 7}));
  const Tensor h = positions.slice(0, 0, 2);
  EXPECT_ERROR(h += w * 3, "add_", "view of a parameter", "[3]", "[2]");
  EXPECT_ERROR(h *= w, "multiply_", "view of a parameter");
  EXPECT_ERROR(h[0] -= w[1], "subtract_", "view of a parameter");
  EXPECT_ERROR(h.copy_(tanh(h + w)), "copy_", "view of a parameter");
  const Tensor filled = zeros({2, 2}, on_device());
  const Tensor row = filled[0];
  filled.copy_(w);
  EXPECT_ERROR(h /= row, "divide_", "view of a parameter");
  EXPECT_TRUE(holds(positions, {1, 2, 3}));

  nn::Embedding frozen(3, 2);
  frozen.to(device());
  frozen.freeze();
  EXPECT_ERROR(frozen.weight[0] += w, "view of a parameter");
}

TEST_P(Misuse, ParametersCanStillBeSet) {
  const Tensor param = parameter(reals({2, 4}));
  const Tensor other = parameter(reals({10, 20}));
  const Tensor grad = reals({1, 1});
  param -= 0.5 * (grad + 0.5 * param);
  EXPECT_TRUE(holds(param, {1, 2.5}));
  param[0] -= 0.5 * (grad[0] + param[0]);
  param[1].copy_(other[0]);
  EXPECT_TRUE(holds(param, {0, 10}));
  param += 0.5 * (other - param);
  EXPECT_TRUE(holds(param, {5, 15}));
  param.copy_(other);
  param[0] += detach(other)[0];
  const Tensor last = param[1];
  const NoGrad setting;
  last += other[0];
  EXPECT_TRUE(holds(param, {20, 30}));
}

TEST_P(Misuse, AnOutputWithoutHistoryIsAnError) {
  const Tensor x = parameter(reals({3}));
  const Tensor slope = gradients({pow(x, 3)}, {x})[0];
  EXPECT_ERROR(gradients({slope}, {x}), "no history", "create_graph");
  EXPECT_ERROR(gradients({x * 2, slope * 2}, {x}), "no history");
  EXPECT_ERROR(gradients({argmax(x, 0)}, {x}), "no history");
  EXPECT_TRUE(holds(gradients({x * 2, argmax(x, 0)}, {x})[0], {2}));
}

TEST_P(Misuse, ARecordedGradientThatIsConstantHasTheDerivativeZero) {
  const Tensor w = parameter(reals({3, 1}));
  for (const Tensor& x : {parameter(reals({3})), w[0]}) {
    Tensor derivative = x * x;
    for (const double expected : {6, 2, 0, 0}) {
      derivative = gradients({derivative}, {x}, {.create_graph = true})[0];
      EXPECT_TRUE(holds(derivative, {expected}));
    }
  }
}

TEST_P(Misuse, AViewOrACopyThatWasNotUsedIsAnError) {
  const Tensor w = parameter(reals({1, 2, 3, 4}, {2, 2}));
  for (const Tensor& x : {w, w * 2}) {
    for (const Tensor& unused : {x.select(1, 0), x[0][1], x.flatten(), x.transpose(0, 1).flatten(), x.to(DType::f64)})
      EXPECT_ERROR(gradients({sum(x * x)}, {unused}), "gradients", "not used");
  }
  EXPECT_ERROR(gradients({sum(w[0])}, {w[0]}), "not used");
  const Tensor column = w.select(1, 0);
  EXPECT_TRUE(holds(gradients({sum(column * column)}, {column})[0], {2, 6}));

  const Tensor idle = parameter(reals({1, 2}));
  for (const Tensor& grad : gradients({sum(w * w)}, {idle, idle.unsqueeze(0), exp(w[0])}))
    EXPECT_TRUE(holds(grad, {0, 0}));
}

TEST_P(Misuse, AnInputThatWasOverwrittenAfterItsUseIsAnError) {
  const Tensor w = parameter(reals({1, 2}));
  for (const bool through_a_view : {false, true}) {
    const Tensor h = w * 2;
    const Tensor loss = sum(h + 1);
    (through_a_view ? h[0] : h) += 1;
    EXPECT_ERROR(gradients({loss}, {h}), "changed in place");
  }
}

TEST_P(Misuse, ACustomGradientSeesCapturedParametersBeforeTheirUpdate) {
  const Tensor x = parameter(reals({1}));
  const Tensor scale = parameter(reals({3}));
  const CustomOp scaled(
      "scaled", [&](const Tensors& in) { return Tensors{in[0] * scale}; },
      [&](const CustomOp::Context& context) { return Tensors{context.grads[0] * scale}; });
  const Tensor y = scaled({x})[0];
  for (auto [param, grad] : backward(sum(y + scale))) param -= grad;
  EXPECT_TRUE(holds(cat({x, scale}), {-2, 2}));
}

TEST_P(Misuse, ACustomGradientMayChangeTheGradientsThatItIsGiven) {
  const Tensor x = parameter(reals({1, 1}));
  const Tensor seed = reals({1, 2});
  const CustomOp reversed(
      "reversed", [](const Tensors& in) { return in; },
      [](const CustomOp::Context& context) { return Tensors{context.grads[0] *= -3}; });
  EXPECT_TRUE(holds(gradients({x + reversed({x})[0]}, {x}, {.seeds = {seed}})[0], {-2, -4}));
  EXPECT_TRUE(holds(seed, {1, 2}));
}

TEST_P(Misuse, ACustomOpCannotOverwriteAnActivation) {
  const CustomOp squared(
      "squared", [](const Tensors& in) { return Tensors{in[0] *= in[0]}; },
      [](const CustomOp::Context& context) { return Tensors{2 * context.inputs[0] * context.grads[0]}; });
  EXPECT_ERROR(squared({parameter(reals({3})) + 0}), "squared", "in place");
}

TEST(MisuseOnTheHost, MemoryThatIsLentTwiceMayOverlapInAWrite) {
  constexpr int64_t kCount = 10'000;
  std::vector<float> values = arange(kCount + 1).to_vector<float>();
  const Tensor later = from_blob(values.data() + 1, {kCount});
  later += from_blob(values.data(), {kCount});
  EXPECT_TRUE(near(later, arange(kCount) * 2 + 1, 0));
}

TEST_P(Misuse, AReshapeThatChangesNothingIsStillAViewOfTheParameter) {
  const Tensor positions = parameter(reals({1, 1}));
  const Tensor w = parameter(reals({2, 3}));
  EXPECT_ERROR(positions.reshape({-1}) += w * 3, "view of a parameter");
  EXPECT_ERROR(positions.flatten() += w * 3, "view of a parameter");
  EXPECT_TRUE(holds(positions, {1, 1}));
}

}  // namespace
}  // namespace spool::testing
