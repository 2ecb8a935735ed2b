#include <cmath>
#include <fstream>

#include "tests/support/exports.h"

// What these export is checked in test_runtime.py, by ONNX Runtime.

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

/// Exports a function of one input whose two leading axes are dynamic, and expects it to hold at other sizes.
void expect_dynamic(const std::string& name, Tensor (*function)(const Tensor&)) {
  Export exported(name);
  ASSERT_NO_THROW(onnx::save(exported.model(), function, {randn({4, 6, 2})}, {.inputs = {{"x", {"rows", "columns"}}}}));
  for (const Shape& shape : {Shape{2, 3, 2}, Shape{17, 9, 2}, Shape{11, 31, 2}}) {
    const Tensor x = randn(shape);
    exported.expect({x}, {function(x)});
  }
}

AssertionResult is_refused(std::initializer_list<std::string> parts,
                           const std::function<Tensor(const Tensor&)>& function) {
  const fs::path path = scratch_folder() / "model.onnx";
  std::ofstream(path) << "old";
  const AssertionResult result =
      fails_with(parts, [&] { onnx::save(path, function, {ones({4, 3})}, {.inputs = {{"x", {"batch"}}}}); });
  EXPECT_EQ(fs::file_size(path), 3U);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), {}), 1);
  return result;
}

TEST(OnnxExport, SizesComputedFromDynamicAxesAreExpressed) {
  expect_dynamic("size_plain", [](const Tensor& x) { return x.reshape({x.size(0), -1}); });
  expect_dynamic("size_product", [](const Tensor& x) { return x.reshape({x.size(0) * x.size(1) * 2}); });
  expect_dynamic("size_offset",
                 [](const Tensor& x) { return x.slice(1, 0, x.size(1) - 1) + x.select(0, x.size(0) - 1)[0]; });
  expect_dynamic("size_sum", [](const Tensor& x) { return zeros({x.size(0) + x.size(1)}); });
  expect_dynamic("size_half", [](const Tensor& x) { return x.slice(0, x.size(0) / 2); });
  expect_dynamic("size_as_number", [](const Tensor& x) { return x / x.size(0) * (1 / std::sqrt(x.size(1))); });
  expect_dynamic("size_of_result", [](const Tensor& x) {
    const Tensor thinned = x.slice(1, 0, kEnd, 3);
    return thinned + arange(thinned.size(1)).unsqueeze(1);
  });
}

TEST(OnnxExport, WhatCannotBeExpressedIsRefusedBeforeAFileIsTouched) {
  EXPECT_TRUE(is_refused({"slice", "\"batch\" goes from 4 to 1"},
                         [](const Tensor& x) { return x.slice(0, std::ilogb(x.size(0))); }));
  EXPECT_TRUE(is_refused({"ops change", "\"batch\""}, [](const Tensor& x) { return stack(unbind(x)); }));
  EXPECT_TRUE(is_refused({"ops change", "\"batch\""}, [](const Tensor& x) { return x.size(0) > 6 ? relu(x) : -x; }));
  EXPECT_TRUE(is_refused({"reads a tensor"}, [](const Tensor& x) { return x * sum(x).item<float>(); }));
  EXPECT_TRUE(
      is_refused({"on the host", "\"batch\""}, [](const Tensor& x) { return tensor(std::vector<float>(x.size(0))); }));
  EXPECT_TRUE(is_refused({"\"batch\" cannot be dynamic", "reshape"}, [](const Tensor& x) { return x.reshape({12}); }));
  EXPECT_TRUE(is_refused({"random", "eval()"}, [](const Tensor& x) { return dropout(x); }));
  EXPECT_TRUE(is_refused({"ONNX does not allow"}, [](const Tensor& x) { return (x > 0) - (x > 1); }));
  EXPECT_TRUE(is_refused({"copy_", "changes an input"}, [](const Tensor& x) { return x[0].fill_(0); }));
  EXPECT_TRUE(
      is_refused({"ops change", "relu", "from 4 to 1"}, [](const Tensor& x) { return x.size(0) > 1 ? relu(x) : x; }));
  EXPECT_TRUE(
      is_refused({"ops change", "from 4 to 100001"}, [](const Tensor& x) { return x.size(0) > 100'000 ? -x : x; }));
  EXPECT_TRUE(is_refused({"multiply", "cannot express"},
                         [](const Tensor& x) { return x * (x.size(0) > 7000 ? 6900 : x.size(0)); }));
  EXPECT_TRUE(
      is_refused({"ops change", "a mask selects"}, [](const Tensor& x) { return nonzero(x).size(0) == 0 ? x : -x; }));
}

TEST(OnnxExport, HiddenStateIsRefused) {
  Tensor state;
  EXPECT_TRUE(
      is_refused({"hidden state"}, [&](const Tensor& x) { return state = state.defined() ? x + state : x * 1; }));
  const Tensor total = zeros({3});
  EXPECT_TRUE(is_refused({"hidden state"}, [&](const Tensor& x) { return total += x[0]; }));
  EXPECT_TRUE(holds(total, {0, 0, 0}));
  int calls = 0;
  EXPECT_TRUE(is_refused({"multiply", "second time"}, [&](const Tensor& x) { return x * ++calls; }));
}

TEST(OnnxExport, BadOptionsAndPathsAreNamed) {
  nn::Linear layer(3, 2);
  const fs::path path = scratch_folder() / "model.onnx";
  const Tensor x = ones({1, 3});
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.opset = 9}), "opset", "9");
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.inputs = {{"weight"}}}), "\"weight\"", "taken");
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.outputs = {"a", "b"}}), "2 outputs", "gives 1");
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.inputs = {{"x", {"a", "b", "c"}}}}), "3 axes", "[1, 3]");
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.ranges = {{"time", {}}}}), "\"time\"", "not the name");
  EXPECT_ERROR(onnx::save(path, layer, {x}, {.inputs = {{"x", {"batch"}}}, .ranges = {{"batch", {.min = 2}}}}),
               "\"batch\"", "example's size, 1");
  EXPECT_ERROR(onnx::save(path / "missing" / "model.onnx", layer, {x}), "missing/model.onnx", "No such file");
}

TEST(OnnxExport, AResNetLeavesInEvalModeAndKeepsItsModes) {
  models::ResNet model({.depths = {1, 1}, .width = 4, .bottleneck = true}, {.num_classes = 5});
  model(randn({4, 3, 20, 20}) + 1);
  model.bn1.eval();
  Export exported("resnet");
  onnx::save(exported.model(), model, {randn({1, 3, 20, 20})},
             {.inputs = {{"image", {"batch", "", "height", "width"}}}, .outputs = {"logits"}});
  EXPECT_TRUE(model.is_training() && model.fc.is_training() && !model.bn1.is_training());
  model.eval();
  const Tensor images = randn({5, 3, 33, 17});
  exported.expect({images}, {model(images)});
}

TEST(OnnxExport, InitializersAreMarkedWithTheirKinds) {
  struct Model : nn::Module {
    Tensor& scale = param("scale", full({}, 2.0));
    Tensor& shift = buffer("shift", ones({3}));
    Tensor table = tensor({1.0F, 2.0F, 3.0F});

    Tensor operator()(const Tensor& x) const { return (x * scale + shift) / table - 0.5; }
  } model;
  Export exported("marks");
  ASSERT_NO_THROW(onnx::save(exported.model(), model, {ones({3})}));
  exported.expect({ones({3})}, {tensor({2.5F, 1.0F, 0.5F})});
}

TEST(OnnxExport, AnInnerValueThatIsSavedAsAnOutputHasAShape) {
  // ONNX infers no shape for what a Loop carries.
  const fs::path path = scratch_folder() / "model.onnx";
  const onnx::Model loop = onnx::load(test_file("onnx/loop.onnx"));
  onnx::save(path, [&](const Tensor& x) { return -tanh(loop(x)[0]); }, {ones({2})});
  const onnx::Model body = onnx::load(path, {.outputs = {"tanh_3"}});
  Export exported("inner_value_after_loop");
  body.save(exported.model());
  EXPECT_EQ(onnx::inspect(exported.model()).outputs[0].sizes.value_or(std::vector<int64_t>()).size(), 1U);
  exported.expect({ones({2})}, body(ones({2})));
}

TEST(OnnxExport, ASharedWeightIsOneInitializer) {
  nn::Sequential model;
  nn::Linear& first = model.append(nn::Linear(1, 1, {.bias = false}));
  model.append(nn::Linear(1, 1, {.bias = false})).weight = first.weight.fill_(3);
  Export exported("shared_weight");
  onnx::save(exported.model(), model, {ones({1, 1})});
  EXPECT_TRUE(fs::exists(exported.model()));
  exported.expect({full({1, 1}, 2.0)}, {full({1, 1}, 18.0)});
}

TEST(OnnxExport, ABidirectionalLanguageModelWithALearnedState) {
  struct Model : nn::Module {
    nn::Embedding& embed = child("embed", nn::Embedding(11, 4));
    nn::LSTM& lstm = child("lstm", nn::LSTM(4, 6, {.num_layers = 2, .dropout = 0.5, .bidirectional = true}));
    nn::Linear& head = child("head", nn::Linear(12, 11));
    Tensor& h = param("h", randn({4, 1, 6}));
    Tensor& c = param("c", randn({4, 1, 6}));

    Tensor operator()(const Tensor& tokens) { return head(lstm(embed(tokens), {h, c}).output); }
  } model;
  Export exported("language_model");
  onnx::save(exported.model(), model, {randint(11, {5, 1})}, {.inputs = {{"tokens", {"time", "batch"}}}});
  EXPECT_TRUE(model.lstm.is_training());
  model.eval();
  for (const Shape& shape : {Shape{9, 3}, Shape{1, 1}, Shape{150, 20}}) {
    const Tensor tokens = randint(11, shape);
    exported.expect({tokens}, {model(tokens)});
  }
}

TEST(OnnxExport, AnLstmWithItsStateInAndOut) {
  nn::LSTM lstm(4, 6, {.num_layers = 2});
  const auto step = [&](const Tensor& x, const Tensor& h, const Tensor& c) { return lstm(x, {h, c}); };
  const Tensor state = zeros({2, 3, 6});
  const Tensor sequence = randn({100, 3, 4});
  Export exported("streaming");
  ASSERT_NO_THROW(onnx::save(exported.model(), step, {sequence.slice(0, 0, 2), state, state},
                             {.inputs = {{"x", {"time", "batch"}}, {"h", {"", "batch"}}, {"c", {"", "batch"}}},
                              .outputs = {"y", "next_h", "next_c"},
                              .module = &lstm}));
  const auto [output, h, c] = lstm(sequence);
  exported.expect({sequence, state, state}, {output, h, c});
}

TEST(OnnxExport, OutputsMayRepeatOrBeInputs) {
  const auto function = [](const Tensor& x) {
    const Tensor pooled = max_pool2d(x, 2, {.stride = 2, .padding = 1, .ceil_mode = true});
    return std::tuple{x, pooled, pooled};
  };
  const Tensor x = randn({1, 2, 7, 7});
  Export exported("repeated_outputs");
  ASSERT_NO_THROW(onnx::save(exported.model(), function, {x}));
  exported.expect({x}, {x, std::get<1>(function(x)), std::get<1>(function(x))});
}

TEST(OnnxExport, WeightsOverTwoGigabytesGoBesideTheModel) {
  const Tensor table = ones({1, 1024}, {.dtype = DType::f64}).expand({270'000, 1024});
  const fs::path path = scratch_folder() / "large.onnx";
  for (int repeat = 0; repeat < 2; ++repeat) {
    onnx::save(path, [&](const Tensor& rows) { return embedding(rows, table); }, {arange(2)});
    EXPECT_LT(fs::file_size(path), 1000U);
    EXPECT_EQ(fs::file_size(path.string() + ".data"), table.numel() * sizeof(double));
  }
  scratch_folder();
  empty_cache(Device::cpu());
}

}  // namespace
}  // namespace spool::testing
