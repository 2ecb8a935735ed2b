#include <numbers>

#include "tests/support/reference.h"

// What the op table's sizes and values do not reach of the gamma functions, grids, spectra, distances and bags.

namespace spool::testing {
namespace {

DEVICE_SUITE(Sampling);

TEST_P(Sampling, GammaFunctionsArePyTorchsFarOut) {
  const Tensor x =
      reals({1e-30, 1e-3, 1, 1.4616321, 2, 7.999, 8, 171.5, 1e30, -1e-20, -0.5, -3.0001, -170.3}, {-1}, DType::f64);
  EXPECT_TRUE(matches_pytorch("gamma_functions", {{"x", x}}, {asinh(lgamma(x)), asinh(digamma(x))}));
  const Tensor some = parameter(reals({-7.3, -0.4, 0.2, 7.5, 40}, {5}, DType::f64));
  EXPECT_TRUE(gradients_match([&] { return Tensors{lgamma(some), digamma(some)}; }, {some}));
  EXPECT_TRUE(holds(lgamma(integers({1, 2})), {0, 0}, 0));
  EXPECT_TRUE(holds(lgamma(reals({0.5, 6}, {2}, DType::f64)), {std::log(std::numbers::pi) / 2, std::log(120)}, 1e-14));
  EXPECT_TRUE(holds(digamma(reals({1}, {1}, DType::f64)), {-std::numbers::egamma}, 1e-13));
}

TEST_P(Sampling, GradientsOnTheElementsThemselvesArePyTorchs) {
  const Tensor x = parameter(randn({1, 2, 3, 5}, on_device(DType::f64)));
  const Tensor identity = reals({1, 0, 0, 0, 1, 0}, {1, 2, 3}, DType::f64);
  const Tensor grid = parameter(affine_grid(identity, x.shape(), {.align_corners = true}));
  Tensors grads;
  for (const GridPadding padding : {GridPadding::zeros, GridPadding::border}) {
    const Tensor sampled = grid_sample(x, grid, {.padding_mode = padding, .align_corners = true});
    EXPECT_TRUE(near(sampled, x, 0));
    for (const Tensor& grad : gradients({sum(square(sampled))}, {x, grid})) grads.push_back(grad);
  }
  EXPECT_TRUE(matches_pytorch("grid_on_elements", {{"x", x}, {"grid", grid}}, grads));
}

TEST_P(Sampling, APlaceMayBeAnyNumber) {
  const Tensor x = reals({1, 2, 3}, {1, 1, 3});
  const Tensor grid = reals({-INFINITY, 1e30, NAN}, {1, 3, 1});
  EXPECT_TRUE(holds(grid_sample(x, grid), {0, 0, NAN}));
  EXPECT_TRUE(holds(grid_sample(x, grid, {.padding_mode = GridPadding::border}), {1, 3, NAN}));
  EXPECT_ERROR(grid_sample(x, grid.unsqueeze(0)), "grid_sample", "[1, 1, 3, 1]");
}

TEST_P(Sampling, EveryKindOfLengthGivesTheSpectrumOfItsDefinition) {
  for (const int64_t length : {1, 2, 64, 67, 400, 37 * 41, 2048, 4608}) {
    const Tensor x = randn({length}, on_device(DType::f64));
    const Tensor spectrum = stft(x, length, {.hop_length = 1, .center = false}).squeeze(1);
    for (const int64_t frequency : {int64_t{0}, length / 7, length / 2}) {
      const Tensor angles =
          (arange(length, on_device(DType::f64)) * frequency % length) * (2 * std::numbers::pi) / length;
      EXPECT_TRUE(near(spectrum[frequency], stack({sum(x * cos(angles)), -sum(x * sin(angles))}), 1e-11)) << length;
    }
    EXPECT_TRUE(near(stft(x.to(DType::f32), length, {.hop_length = 1, .center = false}).squeeze(1), spectrum, 1e-6));
  }
  EXPECT_ERROR(stft(zeros({9000}), 2 * 4099), "prime factor 4099");
  EXPECT_ERROR(stft(zeros({9}), 1 << 17), "65536");
  EXPECT_ERROR(stft(zeros({9}), 16, {.center = false}), "frames of 16", "9");
  EXPECT_ERROR(stft(zeros({99}), 16, {.window = hann_window(17)}), "window", "[17]");
}

TEST(Spectra, WindowsArePyTorchs) {
  EXPECT_TRUE(matches_pytorch("windows", {}, {hann_window(1), hann_window(6), hamming_window(1), hamming_window(6)}));
}

TEST(Spectra, MelBandsAreTrianglesBetweenEvenlySpacedMels) {
  // 700, 2100 and 4900 Hz are one, two and three doublings of 700 + f, and so evenly spaced on HTK's scale.
  EXPECT_TRUE(holds(melscale_fbanks(8, 2, 9800), {0, 0, 1, 0, 0.5, 0.5, 0, 1, 0, 0.75, 0, 0.5, 0, 0.25, 0, 0}));
  // Slaney's scale is linear up to 1 kHz, and has as many mels from 1 to 6.4 kHz as from there to 40.96 kHz.
  EXPECT_TRUE(holds(melscale_fbanks(5, 1, 2000, {.mel_scale = MelScale::slaney}), {0, 0.5, 1, 0.5, 0}));
  const Tensor wide =
      melscale_fbanks(4097, 1, 81920, {.f_min = 1000, .normalized = true, .mel_scale = MelScale::slaney});
  EXPECT_TRUE(holds(argmax(wide), {640}, 0));
  EXPECT_TRUE(holds(sum(wide) * 10, {1}));
  EXPECT_ERROR(melscale_fbanks(5, 2, 2000, {.f_min = 1000}), "f_min");
}

TEST_P(Sampling, DistancesInBlocksAreThoseOfAllPairs) {
  const Tensor a = parameter(randn({70, 50}, on_device(DType::f64)));
  const Tensor b = parameter(randn({2, 60, 50}, on_device(DType::f64)));
  for (const double p : {0.5, 2.0, double{INFINITY}}) {
    const Tensor all_pairs = norm(a.unsqueeze(1) - b.unsqueeze(1), -1, {.p = p});
    const auto results = [&] {
      const Tensor distances = cdist(a, b, {.p = p, .exact = true});
      Tensors all = gradients({sum(sin(distances))}, {a, b});
      all.push_back(distances);
      return all;
    };
    Tensors expected = gradients({sum(sin(all_pairs))}, {a, b});
    expected.push_back(all_pairs);
    EXPECT_TRUE(near(results(), expected, 1e-10));
    EXPECT_TRUE(near(compile(results, {.plan_at_once = true})(), expected, 1e-10));
  }
  EXPECT_TRUE(holds(cdist(reals({1, 2, 3}, {1, 3}), reals({1, 0, 9}, {1, 3}), {.p = 0}), {2}));
  for (const bool exact : {false, true})
    EXPECT_TRUE(all(isfinite(gradients({sum(cdist(a, a, {.exact = exact}))}, {a})[0])).item<bool>());
  EXPECT_ERROR(cdist(a, b.slice(2, 1)), "cdist", "[70, 50]", "[2, 60, 49]");
}

TEST_P(Sampling, BagsCheckTheirOffsets) {
  const Tensor table = reals({1, 10, 100}, {3, 1});
  const auto sums = [&](const std::vector<int64_t>& offsets, bool has_last = false) {
    return embedding_bag(integers({0, 1, 2, 2}), table,
                         {.offsets = tensor(offsets), .mode = BagMode::sum, .include_last_offset = has_last});
  };
  EXPECT_TRUE(holds(sums({0, 3, 4}), {111, 100, 0}));
  EXPECT_TRUE(holds(sums({0, 0, 1, 4}, true), {0, 1, 210}));
  EXPECT_TRUE(holds(embedding_bag(integers({0, 1, 2}), table, {.offsets = tensor({0, 2, 2})}), {5.5, 0, 100}));
  EXPECT_TRUE(holds(embedding_bag(integers({0, 1}, {1, 2}), table), {5.5}));
  EXPECT_ERROR(sums({1, 2}), "start with 0");
  EXPECT_ERROR(sums({0, 3, 2}), "2 follows 3");
  EXPECT_ERROR(sums({0, 5}), "last offset, 5");
  EXPECT_ERROR(sums({0, 3}, true), "last offset, 3");
  EXPECT_ERROR(embedding_bag(integers({0}), table), "offsets");
}

TEST_P(Sampling, ManyBagsGiveTheSameWithAndWithoutAGradient) {
  const Tensor table = parameter(randn({50, 100}, on_device()));
  const Tensor indices = randint(50, {3000}, {.device = device()});
  const Tensor offsets = tensor<int64_t>({0, 0, 7, 2000, 2000, 2001, 2999, 3000, 3000});
  const auto bags = [&] {
    return Tensors{embedding_bag(indices, table, {offsets, BagMode::sum, sin(indices), true}),
                   embedding_bag(indices, table, {.offsets = offsets, .padding_idx = 3}),
                   embedding_bag(indices.reshape({-1, 3}), table, {.mode = BagMode::max}),
                   embedding_bag(indices.reshape({2, -1}), table)};
  };
  const Tensors expected = bags();
  const NoGrad inference;
  EXPECT_TRUE(near(bags(), expected));
}

TEST(Patches, MistakesAreNamed) {
  EXPECT_ERROR(fold(zeros({1, 4, 5}), {3, 3}, 2), "fold", "4, 4]", "[1, 4, 5]");
  EXPECT_ERROR(unfold(zeros({1, 1, 2, 2}), 3), "unfold");
  EXPECT_ERROR(zeros({3}).unfold(0, 4, 1), "windows of 4");
}

TEST(GridSample, HasNoSlopeOnTheEdgeOfAMirror) {
  const Tensor grid = parameter(tensor<float>({-1, -1, 1, 1}, {1, 1, 2, 2}));
  const Tensor sampled = grid_sample(tensor<float>({1, 2, 4, 8, 16, 32}, {1, 1, 2, 3}), grid,
                                     {.padding_mode = GridPadding::reflection, .align_corners = true});
  EXPECT_TRUE(holds(sampled, {1, 32}));
  EXPECT_TRUE(holds(gradients({sum(sampled)}, {grid})[0], {0, 0, 0, 0}));
}

}  // namespace
}  // namespace spool::testing
