#include <cmath>
#include <random>

#include "tests/support/exports.h"

// Models that compute with their dynamic sizes. What these export is checked in test_runtime.py, by ONNX Runtime.

namespace spool::testing {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;

/// For [1, t].
void expect_sequence(const std::string& name, int64_t example, const Unary& function) {
  std::vector<Shape> shapes;
  for (const int64_t size : {1, 2, 3, 4, 5, 13, 63, 64, 65, 90, 99, 301, 5003, 7019}) shapes.push_back({1, size});
  expect_export(name, function, {1, example}, shapes, {.inputs = {{"x", {"", "t"}}}});
}

/// For [batch, 2, height, width].
void expect_images(const std::string& name, int64_t example, const Unary& function, nn::Module* module = nullptr) {
  expect_export(name, function, {1, 2, example, example},
                {{1, 2, 1, 1}, {2, 2, 2, 3}, {1, 2, 3, 7}, {3, 2, 16, 32}, {1, 2, 37, 22}, {1, 2, 48, 80}},
                {.inputs = {{"x", {"batch", "", "height", "width"}}}, .module = module});
}

TEST(ExportedSizes, SpoolsOwnOpsHoldAtEverySize) {
  expect_sequence("linspace", 8, [](const Tensor& x) { return x + linspace(0, 1, x.size(1)); });
  expect_sequence("roll", 8, [](const Tensor& x) { return roll(x, 3, 1) * roll(x, -x.size(1) / 2, 1); });
  expect_sequence("variance_of_last", 16, [](const Tensor& x) { return var(x.slice(1, -4), 1); });
  expect_sequence("mean_of_half", 8, [](const Tensor& x) { return mean(x.slice(1, 0, x.size(1) / 2), 1); });
  expect_sequence("matmul_of_halves", 8, [](const Tensor& x) {
    const Tensor half = x.slice(1, 0, std::min<int64_t>(x.size(1) / 2, 4)).expand({3, 2, -1}) + 1;
    return matmul(half, half.transpose(1, 2));
  });
  expect_sequence("last_of_split", 8, [](const Tensor& x) { return split(x, 64, 1).back(); });
  expect_sequence("last_of_chunk", 9, [](const Tensor& x) { return chunk(x, 3, 1).back(); });
  expect_sequence("first_of_chunk", 9, [](const Tensor& x) { return chunk(x, 3, 1)[0] * 2; });
  expect_sequence("last_of_unbind", 9, [](const Tensor& x) { return unbind(x.slice(1, 0, 20), 1).back(); });
}

TEST(ExportedSizes, SizesThatGiveTooFewPartsAreSkipped) {
  const auto swapped = [](const Tensor& x) {
    const Tensors parts = chunk(x, 3, 1);
#ifdef _GLIBCXX_ASSERTIONS
    static_cast<void>(parts.at(2));  // Such a build ends the program at an index that is out of range.
#endif
    return cat({parts[2], parts[0], parts[1]}, 1);
  };
  expect_export("swapped_chunks", swapped, {1, 9}, {{1, 3}, {1, 5}, {1, 100}}, {.inputs = {{"x", {"", "t"}}}});
}

TEST(ExportedSizes, OrdinaryArithmeticIsExpressed) {
  expect_sequence("last_rows", 100, [](const Tensor& x) { return x.slice(1, std::max<int64_t>(0, x.size(1) - 16)); });
  expect_sequence("padded_to_multiple", 8, [](const Tensor& x) { return pad(x, {0, (64 - x.size(1) % 64) % 64}); });
  expect_sequence("padded_evenly", 8, [](const Tensor& x) {
    const int64_t added = (64 - x.size(1) % 64) % 64;
    return pad(x, {added / 2, added - added / 2}, {.mode = PadMode::reflect});
  });
  expect_sequence("padded_or_cut", 8, [](const Tensor& x) {
    const int64_t added = 70 - x.size(1);
    return pad(x, {added / 2, added - added / 2});
  });
  expect_sequence("far_thresholds", 8, [](const Tensor& x) {
    return x.slice(1, (x.size(1) + 100) / 6000, std::clamp<int64_t>(x.size(1), 4, 5001));
  });
  expect_sequence("real_share", 8, [](const Tensor& x) { return x.slice(1, static_cast<int64_t>(x.size(1) * 0.7)); });
  expect_sequence("real_factors", 8, [](const Tensor& x) {
    return x * (1.0 / std::max<int64_t>(x.size(1) - 1, 1)) + std::log(x.size(1)) + (0.5 + x.size(1) / 4.0);
  });
  expect_sequence("read_constant", 8, [](const Tensor& x) {
    return x.slice(1, 0, std::min<int64_t>(x.size(1), 300)) * exp(ones({})).item<float>();
  });
}

TEST(ExportedSizes, ImagesAreCutAndResized) {
  expect_images("patches", 32, [](const Tensor& x) {
    const int64_t rows = x.size(2) / 16;
    const int64_t columns = x.size(3) / 16;
    return x.reshape({x.size(0), 2, rows, 16, columns, 16})
        .permute({0, 2, 4, 1, 3, 5})
        .reshape({-1, rows * columns, 512});
  });
  expect_images("centre_crop", 32, [](const Tensor& x) {
    const int64_t top = (x.size(2) - 12) / 2;
    const int64_t left = (x.size(3) - 12) / 2;
    return x.slice(2, top, top + 12).slice(3, left, left + 12);
  });
  expect_images("square_crop", 8, [](const Tensor& x) {
    const int64_t side = std::min(x.size(2), x.size(3));
    const int64_t top = (x.size(2) - side) / 2;
    const int64_t left = (x.size(3) - side) / 2;
    return x.slice(2, top, top + side).slice(3, left, left + side);
  });
  expect_images("pooled_by_own_size", 8,
                [](const Tensor& x) { return avg_pool2d(x, {x.size(2), x.size(3)}) + max_pool2d(x, {x.size(2), 1}); });
  expect_images("bounded_by_a_size", 8, [](const Tensor& x) { return x.slice(2, std::min(x.size(2) / 2, x.size(3))); });
  expect_images("sizes_of_two_axes", 8, [](const Tensor& x) {
    const int64_t height = x.size(2);
    const int64_t width = x.size(3);
    return stack({full({}, (height / 16) * (width / 16) + 1), full({}, height * 224 / std::min(height, width)),
                  full({}, (height + width - 1) / width)});
  });
  expect_images("scale_factor", 8, [](const Tensor& x) { return interpolate(x, {.scale_factor = 2}); });
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear}) {
    for (const double factor : {0.7, 1.5}) {
      expect_images("scaled_" + std::to_string(static_cast<int>(mode)) + "_" + std::to_string(factor), 8,
                    [=](const Tensor& x) { return interpolate(x, {.scale_factor = factor, .mode = mode}); });
    }
  }
  expect_images("antialiased_half", 8, [](const Tensor& x) {
    return interpolate(x, {.size = {x.size(2) / 2, x.size(3) / 3}, .mode = Interpolation::linear, .antialias = true});
  });
}

TEST(ExportedSizes, AUNetPadsItsUpsampledMaps) {
  struct UNet : nn::Module {
    nn::Conv2d& down = child("down", nn::Conv2d(2, 2, 3, {.padding = 1}));
    nn::ConvTranspose2d& up = child("up", nn::ConvTranspose2d(4, 2, 2, {.stride = 2}));

    Tensor level(const Tensor& x, int depth) const {
      const Tensor skip = relu(down(x));
      if (depth == 0) return cat({skip, x}, 1);
      const Tensor inner = up(level(max_pool2d(skip, 2), depth - 1));
      const int64_t dy = skip.size(2) - inner.size(2);
      const int64_t dx = skip.size(3) - inner.size(3);
      return cat({skip, pad(inner, {dx / 2, dx - dx / 2, dy / 2, dy - dy / 2})}, 1);
    }
  } model;
  expect_images("unet", 16, [&](const Tensor& x) { return model.level(x, 3); }, &model);
}

TEST(ExportedSizes, GroupNormFollowsAMapThatWasOnePixel) {
  nn::Sequential model(nn::Conv2d(2, 4, 3, {.stride = 2, .padding = 1}));
  for (int layer = 1; layer < 5; ++layer) model.append(nn::Conv2d(4, 4, 3, {.stride = 2, .padding = 1}));
  const auto function = [&](const Tensor& x) { return group_norm(model(x), 2, {.eps = 0.1}); };
  expect_export("strided_group_norm", function, {1, 2, 8, 8}, {{1, 2, 250, 320}, {2, 2, 1, 33}},
                {.inputs = {{"x", {"batch", "", "height", "width"}}}, .module = &model});
}

TEST(ExportedSizes, AModelThatNeedsValuesIsRunWithItsKernels) {
  const onnx::Model loop = onnx::load(test_file("onnx/loop.onnx"));
  const auto function = [&](const Tensor& x) {
    const Tensor sums = loop(abs(x[0].slice(0, 0, 2)) + 1)[0];
    return x.slice(1, std::max<int64_t>(x.size(1) - 300, 0)) + floor(sum(sums) / 1e6);
  };
  expect_sequence("around_a_loop", 8, function);
}

TEST(ExportedSizes, ATableThatTheModelKeepsHasValuesAfterARefusal) {
  Tensor table = arange(20);
  const auto function = [&](const Tensor& x) {
    if (table.size(0) < x.size(0)) table = arange(x.size(0));
    return x + table.slice(0, 0, x.size(0));
  };
  EXPECT_ERROR(onnx::save(scratch_folder() / "model.onnx", function, {ones({8})}, {.inputs = {{"x", {"t"}}}}),
               "ops change", "from 8 to 21");
  EXPECT_TRUE(near(table, arange(21)));
}

TEST(ExportedSizes, ARangeLeavesOutSizesAtWhichTheOpsChange) {
  const auto function = [](const Tensor& x) {
    return x.size(1) > 1 && x.size(1) <= 600 && x.size(1) % 2 == 0 ? -x : x;
  };
  expect_export("ranged", function, {1, 8}, {{1, 2}, {1, 600}},
                {.inputs = {{"x", {"", "t"}}}, .ranges = {{"t", {.min = 2, .max = 600, .multiple_of = 2}}}});
  const auto appended = [](const Tensor& x) { return cat({x, ones({1, 1})}, 1).reshape({1, x.size(1) + 1}); };
  expect_export("ranged_from_zero", appended, {1, 8}, {{1, 0}, {1, 5}},
                {.inputs = {{"x", {"", "t"}}}, .ranges = {{"t", {.min = 0}}}});
}

TEST(ExportedSizes, WritesReachEveryViewOfTheirMemory) {
  expect_sequence("written_halves", 8, [](const Tensor& x) {
    const Tensor y = zeros({2, x.size(1)});
    const Tensor flat = y.flatten();
    y[0].slice(0, x.size(1) / 2).copy_(x[0].slice(0, x.size(1) / 2));
    chunk(y, 3, 1).back() += 1;
    y *= 3;
    unbind(y)[1].fill_(2);
    return flat;
  });
}

TEST(ExportedSizes, EachMaskHasItsOwnCount) {
  const auto function = [](const Tensor& x) {
    const Tensor high = masked_select(x, x > 0.5) * masked_select(x + 1, x > 0.5);
    const Tensor low = masked_select(x, x < 0);
    return cat({high / high.size(0), low.slice(0, low.size(0) / 2), zeros({nonzero(x > 1).size(0)})});
  };
  expect_sequence("masks", 8, function);
  expect_export("masks_of_fixed_shape", function, {40}, {{40}, {40}, {40}}, {});
}

using Arithmetic = std::function<int64_t(int64_t, int64_t)>;

Arithmetic random_arithmetic(std::mt19937& random, int depth) {
  if (depth == 0) return [first = random() % 3 != 0](int64_t a, int64_t b) { return first ? a : b; };
  const Arithmetic left = random_arithmetic(random, depth - 1);
  const Arithmetic right = random_arithmetic(random, static_cast<int>(random() % depth));
  const int64_t constant = std::array{2, 3, 4, 7, 16, 64, 100, 5000}.at(random() % 8);
  return [=, kind = random() % 10](int64_t a, int64_t b) {
    const int64_t x = left(a, b);
    const int64_t y = right(a, b);
    return std::array{x / constant,
                      (x + constant - 1) / constant,
                      x % constant,
                      std::min(x, constant),
                      std::max(x, constant),
                      x - constant,
                      x * 3,
                      x + y,
                      x - y,
                      std::min(x, y)}
        .at(kind);
  };
}

TEST(ExportedSizes, RandomArithmeticIsRightOrRefused) {
  constexpr int kModels = 40;
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed)
  int exported_count = 0;
  for (int index = 0; index < kModels; ++index) {
    const Arithmetic arithmetic = random_arithmetic(random, 1 + index % 3);
    const auto function = [&](const Tensor& x, const Tensor& y) {
      const int64_t number = arithmetic(x.size(0), y.size(0));
      const Tensor part =
          std::array{x.slice(0, number), roll(x, number, 0), pad(x, {0, std::abs(number) % 5})}.at(index / 3 % 3);
      return std::tuple{part, full({}, number)};
    };
    const auto inputs_up_to = [&](unsigned most) {
      return Tensors{arange(random() % most + 1).to(DType::f32), zeros({static_cast<int64_t>(random() % most + 1)})};
    };
    const Tensors examples = inputs_up_to(20);
    Export exported("random_" + std::to_string(index));
    try {
      onnx::save(exported.model(), function, {examples[0], examples[1]}, {.inputs = {{"x", {"a"}}, {"y", {"b"}}}});
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find("cannot express"), std::string::npos) << error.what();
      continue;
    }
    ++exported_count;
    for (const unsigned most : {1, 2, 3, 3, 9, 9, 70, 70, 300, 300, 12'000, 12'000}) {
      const Tensors inputs = inputs_up_to(most);
      const auto [part, number] = function(inputs[0], inputs[1]);
      exported.expect(inputs, {part, number});
    }
  }
  RecordProperty("exported", exported_count);
  EXPECT_GE(exported_count, kModels * 3 / 4);
}

TEST(ExportedZoo, ResNet50HasThreeDynamicAxes) {
  nn::Sequential model = models::create("resnet-50");
  const std::filesystem::path path = scratch_folder() / "resnet.onnx";
  onnx::save(path, model, {randn({1, 3, 224, 224})}, {.inputs = {{"image", {"batch", "", "height", "width"}}}});
  model.eval();
  const NoGrad inference;
  const Tensor images = randn({2, 3, 45, 70});
  EXPECT_TRUE(near(onnx::load(path)(images)[0], model(images), 1e-4));
}

}  // namespace
}  // namespace spool::testing
