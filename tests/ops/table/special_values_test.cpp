#include <cstdlib>
#include <limits>
#include <map>

#include "tests/ops/table/trial.h"

// Every row on zeros of both signs, subnormals, infinities, NaN and the integers' extremes, and with infinite incoming
// gradients, against what PyTorch gave.

namespace spool::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kSubnormal = 1e-42;  // Its reciprocal overflows f32, even times a small seed.

/// Gives the values that take the place of a tensor's: the `position`th among the row's real inputs, or its seeds.
using Replace = std::function<Tensor(const Tensor& usual, int position)>;

Tensor unchanged(const Tensor& usual, int /*position*/) { return usual; }

Tensor positions_in(const Tensor& x) { return arange(x.numel()).reshape(x.shape()).to(x.device()); }

Tensor chosen(const Tensor& values, const Tensor& choices, const Tensor& like) {
  return index(values.to(like.dtype()).to(like.device()), {remainder(choices, values.numel())});
}

/// The first input has one of the values in each row, and the others go through them along a row, so that an
/// elementwise op meets every pair.
Replace every_pair_of(const Tensor& values) {
  return [=](const Tensor& usual, int position) {
    const Tensor row = floor_divide(positions_in(usual), usual.size(-1));
    return chosen(values, position == 0 ? row : positions_in(usual) + position * row, usual);
  };
}

/// Two elements in three, in no order.
Replace mixed_with(const Tensor& values) {
  return [=](const Tensor& usual, int position) {
    const Tensor scrambled = remainder(square(positions_in(usual) + 17 * position + 40), 1009);
    return where(remainder(scrambled, 3) == 0, usual, chosen(values, floor_divide(scrambled, 3), usual));
  };
}

/// One element of the first tensor, or of all the others, which shows how far the value spreads.
Replace one_element(double value, bool of_first) {
  return [=](const Tensor& usual, int position) {
    return (position == 0) == of_first ? where(positions_in(usual) == usual.numel() / 3, value, usual) : usual;
  };
}

struct Case {
  std::string name;
  Replace inputs = unchanged;
  Replace seeds = unchanged;
  DType dtype = DType::f32;
  int64_t rows = 1;  ///< The batch is as small as gives the first input this many.
};

std::vector<Case> real_cases() {
  const Tensor all = tensor({0.0, -0.0, kSubnormal, -kSubnormal, 1.0, -1.0, kInfinity, -kInfinity, kNaN});
  const auto infinite = [](const Tensor& usual, int /*position*/) { return full_like(usual, kInfinity); };
  return {
      {.name = "pairs", .inputs = every_pair_of(all), .rows = all.numel()},
      {.name = "zeros", .inputs = mixed_with(all.slice(0, 0, 4))},
      {.name = "infinity", .inputs = one_element(kInfinity, true)},
      {.name = "minus_infinity", .inputs = one_element(-kInfinity, true)},
      {.name = "nan", .inputs = one_element(kNaN, true)},
      {.name = "later_minus_infinity", .inputs = one_element(-kInfinity, false)},
      {.name = "infinite_gradients", .seeds = infinite},
      {.name = "one_infinite_gradient", .seeds = one_element(kInfinity, true)},
  };
}

template <class T>
Case extremes_of() {
  constexpr T kLowest = std::numeric_limits<T>::lowest();
  constexpr T kHighest = std::numeric_limits<T>::max();
  const Tensor values = tensor<T>({kLowest, kLowest + 1, 3, kHighest - 1, kHighest});
  const auto replace = [=](const Tensor& usual, int position) {
    // A later input may be a divisor, and so is never 0.
    return (position == 0 ? mixed_with(values) : every_pair_of(where(values == 0, 2, values)))(usual, position);
  };
  return {.name = to_string(dtype_of<T>()), .inputs = replace, .dtype = dtype_of<T>(), .rows = 4};
}

/// What tests/reference/generate.py stored: the outputs and gradients of each row and case, end to end.
const Tensor& stored(const std::string& key) {
  static const auto all = [] {
    std::map<std::string, Tensor> found;
    for (const auto& [name, values] : load(test_file("reference/special_values.safetensors"))) found[name] = values;
    return found;
  }();
  return all.at(key);
}

/// Set while that script runs the tests, to be handed their inputs.
const char* inputs_folder() { return std::getenv("SPOOL_TEST_REFERENCE_INPUTS"); }

Tensor joined(Tensors results, DType dtype) {
  for (Tensor& result : results) result = detach(result).flatten().to(dtype).to(Device::cpu());
  return cat(results);
}

/// Each element is held to its own size, since huge ones lie beside ordinary ones.
Tensor agree(const Tensor& actual, const Tensor& expected) {
  const Tensor is_close = isfinite(expected) & (abs(actual - expected) <= 1e-4 * maximum(abs(expected), 1));
  return is_close | (actual == expected) | (isnan(actual) & isnan(expected));
}

class SpecialValues : public OnEachRow {
 protected:
  static bool differs(Difference::Kind kind) {
    return std::ranges::count(row().differences, kind, &Difference::kind) > 0;
  }

  static std::string key_for(const Case& each) { return row().name + "@" + each.name; }

  static int64_t batch_for(const Case& each) {
    int64_t rows = 1;
    const Shape& shape = row().inputs[0].shape;
    for (int axis = 0; axis + 1 < shape.size(); ++axis) rows *= std::abs(shape[axis]);
    return (each.rows + rows - 1) / rows;
  }

  /// The outputs, then the gradients.
  static Tensors results_of(const Case& each, bool zeroes_subnormals = false) {
    const Trial trial(row(), {.dtype = each.dtype, .device = device(), .batch = batch_for(each)});
    for (int input = 0, position = 0; const InputSpec& spec : row().inputs) {
      const Tensor& x = trial.inputs()[input++];
      if (spec.kind != InputSpec::Kind::real && spec.kind != InputSpec::Kind::positive) continue;
      const Tensor values = each.inputs(detach(x), position++);
      x.copy_(zeroes_subnormals ? where(abs(values) == kSubnormal, values * 0, values) : values);
    }
    Tensors results = trial.outputs();
    Tensors seeds;
    if (!has(OpRow::kNoGradient) && is_floating(each.dtype)) {
      // None is 0, since what that makes of an infinite derivative is a matter of taste.
      for (const Tensor& output : results) seeds.push_back(each.seeds(weights_like(output) + 1.0 / 32, 0));
      std::ranges::move(gradients(results, trial.parameters(), {.seeds = seeds}), std::back_inserter(results));
    }
    if (inputs_folder() != nullptr && !zeroes_subnormals)
      save(std::filesystem::path(inputs_folder()) / key_for(each), trial.given(seeds));
    return results;
  }

  /// Where the row may differ from PyTorch on purpose.
  static Tensor excused(const Case& each, const Tensors& results, const Tensor& expected) {
    const Tensor actual = joined(results, DType::f64);
    Tensor found = zeros(actual.shape(), {.dtype = DType::boolean});
    if (differs(Difference::Kind::infinity_for_nan)) found = found | (isnan(expected) & isinf(actual));
    if (differs(Difference::Kind::number_for_nan)) found = found | isnan(expected);
    if (differs(Difference::Kind::nan_for_infinity)) found = found | (isinf(expected) & isnan(actual));
    if (differs(Difference::Kind::spreads_infinity)) found = found | (~isfinite(actual) & any(~isfinite(expected)));
    if (differs(Difference::Kind::flushed)) {
      const Tensor flushed = joined(results_of(each, true), DType::f64);
      found = found | agree(actual, flushed);
    }
    if (differs(Difference::Kind::gradient_of_nan)) {
      Tensors spoiled(results.size(), isnan(results[0]));
      spoiled[0] = zeros_like(spoiled[0]);
      found = found | joined(spoiled, DType::boolean);
    }
    return found;
  }
};

TABLE_SUITE(SpecialValues);

TEST_P(SpecialValues, RealsGivePyTorchsResults) {
  if (has(OpRow::kRandom)) GTEST_SKIP();
  for (const Case& each : real_cases()) {
    const Tensors results = results_of(each);
    if (inputs_folder() != nullptr) continue;
    const Tensor actual = joined(results, DType::f64);
    const Tensor& expected = stored(key_for(each));
    ASSERT_EQ(actual.shape(), expected.shape());
    const Tensor is_wrong = ~(agree(actual, expected) | excused(each, results, expected));
    EXPECT_FALSE(any(is_wrong).item<bool>())
        << key_for(each) << " at " << nonzero(is_wrong).flatten() << ": " << masked_select(actual, is_wrong) << ", not "
        << masked_select(expected, is_wrong);
  }
}

TEST_P(SpecialValues, IntegersGivePyTorchsResults) {
  if (!has(OpRow::kIntegers)) GTEST_SKIP();
  for (const Case& each : {extremes_of<std::uint8_t>(), extremes_of<std::int8_t>(), extremes_of<std::int16_t>(),
                           extremes_of<std::int32_t>(), extremes_of<int64_t>()}) {
    const Tensor actual = joined(results_of(each), DType::i64);
    if (inputs_folder() != nullptr) continue;
    EXPECT_EQ(actual.to_vector<int64_t>(), stored(key_for(each)).to_vector<int64_t>()) << key_for(each);
  }
}

}  // namespace
}  // namespace spool::testing
