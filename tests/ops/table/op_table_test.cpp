#include "tests/ops/table/op_table.h"

#include <algorithm>
#include <iterator>

#include "tests/support/exports.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

std::vector<OpRow> op_table() {
  std::vector<OpRow> all;
  for (const auto rows :
       {elementwise_rows, shape_rows, reduction_rows, loss_rows, network_rows, spatial_rows, layer_rows}) {
    std::ranges::move(rows(), std::back_inserter(all));
  }
  return all;
}

struct Setting {
  DType dtype = DType::f64;
  std::optional<DType> rounded_to = std::nullopt;  ///< The values are those that this dtype holds.
  Device device = Device::cpu();
  int64_t batch = 3;
  bool strided = false;
};

/// The same values with the axes reversed in memory, gaps between them, and an offset.
Tensor scattered(const Tensor& x) {
  Axes reversed;
  for (int axis = x.dim() - 1; axis >= 0; --axis) reversed.push_back(axis);
  const Tensor flipped = x.permute(reversed);
  return stack({zeros_like(flipped), flipped}, -1).select(-1, 1).permute(reversed);
}

/// A row's function with its inputs and weights, whose values depend only on the batch size and on `rounded_to`.
class Trial {
 public:
  Trial(const OpRow& row, const Setting& setting) : setting_(setting) {
    manual_seed(1);
    subject_ = row.make();
    if (subject_.module) {
      subject_.module->to(setting.rounded_to.value_or(setting.dtype));
      subject_.module->to(setting.dtype);
      subject_.module->to(setting.device);
      parameters_ = subject_.module->parameters();
    }
    for (const InputSpec& spec : row.inputs) {
      inputs_.push_back(make_input(spec).to(setting.device));
      if (is_floating(inputs_.back().dtype())) parameters_.push_back(inputs_.back() = parameter(inputs_.back()));
    }
  }

  const Subject& subject() const { return subject_; }
  const Tensors& inputs() const { return inputs_; }
  const Tensors& parameters() const { return parameters_; }

  Tensors outputs() const {
    Tensors arguments = inputs_;
    if (setting_.strided) std::ranges::transform(inputs_, arguments.begin(), scattered);
    return subject_.function(arguments);
  }

  Tensors grads(bool create_graph = false) const {
    const Tensors results = outputs();
    GradientsOptions options{.create_graph = create_graph};
    for (const Tensor& each : results)
      options.seeds.push_back(setting_.strided ? scattered(weights_like(each)) : weights_like(each));
    return gradients(results, parameters_, options);
  }

 private:
  Tensor make_input(const InputSpec& spec) const {
    Shape shape = spec.shape;
    std::ranges::replace(shape, kBatch, setting_.batch);
    if (spec.kind == InputSpec::Kind::index) return randint(spec.limit, shape);
    if (spec.kind == InputSpec::Kind::length) return randint(spec.limit, shape) + 1;
    const DType rounded_to = setting_.rounded_to.value_or(setting_.dtype);
    const Tensor uniform = rand(shape, {.dtype = DType::f64});
    const Tensor values = spec.kind == InputSpec::Kind::positive ? uniform + 0.5 : uniform * 3 - 1.5;
    return (is_floating(rounded_to) ? values : values * 4).to(rounded_to).to(setting_.dtype);
  }

  Setting setting_;
  Subject subject_;
  Tensors inputs_;
  Tensors parameters_;
};

/// A few roundings in the dtype, relative to the largest value.
double tolerance_for(DType dtype) {
  if (dtype == DType::bf16) return 4e-2;
  if (dtype == DType::f16) return 5e-3;
  return dtype == DType::f32 ? 1e-5 : 1e-12;
}

class EveryOp : public ::testing::TestWithParam<std::tuple<OpRow, Device>> {
 protected:
  void SetUp() override {
    if (!is_available(device())) GTEST_SKIP();
    set_allow_tf32(false);
  }

  static const OpRow& row() { return std::get<0>(GetParam()); }
  static Device device() { return std::get<1>(GetParam()); }
  static bool has(OpRow::Flags flag) { return (row().flags & flag) != 0; }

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

INSTANTIATE_TEST_SUITE_P(Table, EveryOp,
                         ::testing::Combine(::testing::ValuesIn(op_table()),
                                            ::testing::Values(Device::cpu(), Device::cuda())),
                         [](const auto& each) {
                           return std::get<0>(each.param).name + "_" + name_for(std::get<1>(each.param));
                         });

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
  StateDict given = trial.subject().module ? trial.subject().module->state_dict() : StateDict();
  for (std::size_t index = 0; index < trial.inputs().size(); ++index)
    given.push_back({"#input" + std::to_string(index), trial.inputs()[index]});
  if (!has(OpRow::kNoGradient)) {
    for (std::size_t index = 0; index < results.size(); ++index)
      given.push_back({"#seed" + std::to_string(index), weights_like(results[index])});
    std::ranges::move(trial.grads(), std::back_inserter(results));
  }
  EXPECT_TRUE(matches_pytorch(row().name, given, results));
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

TEST_P(EveryOp, ExportsWithADynamicBatchAndImportsBack) {
  const Trial trial(row(), {.dtype = DType::f32, .device = device()});
  onnx::SaveOptions options{.module = trial.subject().module.get()};
  if (has(OpRow::kLaterOpset)) options.opset = 20;
  if (options.opset > onnx::newest_opset()) GTEST_SKIP();
  for (const InputSpec& spec : row().inputs) {
    options.inputs.push_back({"x" + std::to_string(options.inputs.size())});
    for (const int64_t size : spec.shape)
      options.inputs.back().dynamic_axes.emplace_back(size == kBatch ? "batch" : "");
  }
  const auto save = [&](const std::filesystem::path& path) {
    onnx::save(path, trial.subject().function, trial.inputs(), options);
  };
  if (has(OpRow::kNoExport)) {
    EXPECT_ERROR(save(scratch_folder() / "refused.onnx"), "onnx::save");
    return;
  }
  Export exported("op_" + row().name);
  ASSERT_NO_THROW(save(exported.model()));
  onnx::Model imported = onnx::load(exported.model());
  imported.to(device());
  for (const int64_t batch : {1, 3, 13}) {
    const Trial other(row(), {.dtype = DType::f32, .device = device(), .batch = batch});
    exported.expect(other.inputs(), other.outputs());
    EXPECT_TRUE(near(imported(other.inputs()), other.outputs(), 1e-5));
  }
}

}  // namespace
}  // namespace spool::testing
