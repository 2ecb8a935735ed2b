#include <map>
#include <thread>

#include "tests/cuda/support.h"

// What only the simulator can show of the CUDA back end. The suites whose names start with "With" need options.

namespace spool::testing {
namespace {

double error_of(const std::function<Tensor(const TensorOptions&)>& compute) {
  manual_seed(0);
  const Tensor actual = compute(kOnGpu).to(Device::cpu());
  manual_seed(0);
  const Tensor expected = compute({});
  return (max(abs(actual - expected)) / max(abs(expected))).item<double>();
}

/// The outputs and the gradients of a layer, end to end.
template <class Layer>
Tensor results_of(Layer layer, const Shape& shape, const TensorOptions& where, DType dtype = DType::f32) {
  layer.to(where.device);
  const Autocast mixed(dtype);
  const Tensor x = parameter(rand(shape, where) - 0.5);
  Tensor output;
  if constexpr (std::is_same_v<decltype(layer(x)), Tensor>) {
    output = layer(x);
  } else {
    output = layer(x).output;
  }
  Tensors all = gradients({output}, {x, layer.parameters()[0]}, {.seeds = {weights_like(output)}});
  all.push_back(output.to(DType::f32));
  for (Tensor& each : all) each = each.flatten() / max(abs(each));
  return cat(all);
}

Tensor linear_results(const TensorOptions& where) { return results_of(nn::Linear(64, 32), {16, 64}, where); }
Tensor lstm_results(const TensorOptions& where) { return results_of(nn::LSTM(32, 32), {5, 8, 32}, where); }

// It is large enough for its engines to be timed.
Tensor convolution_results(const TensorOptions& where) {
  return results_of(nn::Conv2d(32, 32, 3), {8, 32, 16, 16}, where);
}

TEST(Backend, OnlyConvolutionsAndRnnsUseTf32ByDefault) {
  const auto attention = [](const TensorOptions& where) {
    const Tensor x = rand({2, 16, 32}, where) * 2;
    return scaled_dot_product_attention(x, x, x);
  };
  const auto rounded = [&] {
    return std::array{error_of(linear_results) > 1e-5, error_of(attention) > 1e-5, error_of(convolution_results) > 1e-5,
                      error_of(lstm_results) > 1e-5};
  };
  EXPECT_EQ(rounded(), (std::array{false, false, true, true}));
  set_allow_tf32(false);
  EXPECT_EQ(rounded(), (std::array{false, false, false, false}));
  set_allow_tf32(true);
  EXPECT_EQ(rounded(), (std::array{true, true, true, true}));
  set_tf32_mode(Tf32Mode::convolutions_and_rnns);
}

TEST(Backend, LinearLayersOfAnySizeTakeTheirBias) {
  for (const auto& [inputs, outputs] : {std::pair{64, 1}, {1, 64}, {1, 1}, {8, 8}}) {
    const auto results = [inputs = inputs, outputs = outputs](const TensorOptions& where) {
      return results_of(nn::Linear(inputs, outputs), {4, inputs}, where);
    };
    EXPECT_LT(error_of(results), 1e-5) << inputs << " by " << outputs;
  }
}

TEST(Backend, Bf16LayersFollowTheCpu) {
  constexpr DType kBf16 = DType::bf16;
  EXPECT_LT(error_of([](auto& where) { return results_of(nn::Linear(8, 8), {4, 8}, where, kBf16); }), 2e-2);
  EXPECT_LT(error_of([](auto& where) { return results_of(nn::Conv2d(8, 8, 3), {2, 8, 5, 5}, where, kBf16); }), 2e-2);
  EXPECT_LT(error_of([](auto& where) { return results_of(nn::LSTM(8, 8), {3, 2, 8}, where, kBf16); }), 4e-2);
}

TEST(Backend, TimedEnginesAndAlgorithmsFollowTheCpu) {
  EXPECT_LT(error_of(convolution_results), 2e-3);
  EXPECT_LT(error_of(lstm_results), 2e-3);
}

/// The outputs, the last states and all gradients.
template <class Layer>
Tensors recurrent_results(const nn::RecurrentOptions& options, const Tensor& lengths, Device device) {
  manual_seed(0);
  Layer layer(3, 5, options);
  layer.to(DType::f64);
  layer.to(device);
  Tensors inputs = layer.parameters();
  inputs.push_back(parameter(randn({6, 4, 3}, {DType::f64, device})));
  const auto result = layer(inputs.back(), {}, {.lengths = lengths});
  Tensors all = gradients({sum(sin(result.output)) + sum(square(result.h))}, inputs);
  all.insert(all.end(), {result.output, result.h});
  return all;
}

TEST(FusedRnn, StacksAndLengthsFollowTheCpu) {
  for (const Tensor& lengths : {Tensor(), tensor<int64_t>({2, 6, 1, 4})}) {
    for (const nn::RecurrentOptions& options :
         {nn::RecurrentOptions{.num_layers = 5, .bidirectional = true}, {.num_layers = 2}}) {
      EXPECT_TRUE(near(recurrent_results<nn::LSTM>(options, lengths, kGpu),
                       recurrent_results<nn::LSTM>(options, lengths, Device::cpu()), 1e-12));
      EXPECT_TRUE(near(recurrent_results<nn::GRU>(options, lengths, kGpu),
                       recurrent_results<nn::GRU>(options, lengths, Device::cpu()), 1e-12));
    }
  }
}

TEST(FusedRnn, NeitherLayersNorStepsAddLaunches) {
  const auto launches = [](int layers, int64_t time) {
    nn::LSTM lstm(8, 8, {.num_layers = layers});
    lstm.to(kGpu);
    const Tensor x = zeros({time, 2, 8}, kOnGpu);
    const auto forward = [&] { lstm(x, {}, {.lengths = tensor<int64_t>({time, 2})}); };
    forward();
    return cost_of(forward).launches;
  };
  EXPECT_EQ(launches(3, 20), launches(1, 4));
}

TEST(FusedRnn, AStackHasSecondDerivatives) {
  const auto curvature = [](Device device) {
    manual_seed(0);
    nn::GRU gru(2, 2, {.num_layers = 2, .bidirectional = true});
    gru.to(DType::f64);
    gru.to(device);
    const Tensor x = parameter(randn({2, 2, 2}, {DType::f64, device}));
    const Tensor slope = gradients({sum(gru(x).output)}, {x}, {.create_graph = true})[0];
    return gradients({sum(square(slope))}, {x})[0];
  };
  EXPECT_TRUE(near(curvature(kGpu), curvature(Device::cpu()), 1e-12));
}

TEST(Backend, BorrowedMemoryOutlivesItsKernels) {
  const cuda::Stream lenders = cuda::make_stream();
  const auto give_back = [&](void* memory) { cudaFreeAsync(memory, lenders.get()); };
  for (const bool has_owner : {true, false}) {
    float* memory = device_floats(4);
    const auto use = [&] {
      const Tensor borrowed = from_blob(
          memory, {4}, {.device = kGpu, .owner = has_owner ? std::shared_ptr<void>(memory, give_back) : nullptr});
      return sum(borrowed.fill_(3));
    };
    const Tensor total = use();
    if (!has_owner) give_back(memory);
    EXPECT_TRUE(holds(total, {12}));
  }
}

TEST(Backend, LargeUploadsArriveInOrder) {
  const Tensor target = zeros({3 << 20}, kOnGpu);
  Tensors sums;
  for (int turn = 1; turn <= 3; ++turn) sums.push_back(mean(target.copy_(full({3 << 20}, 1.0 * turn).to(kGpu))));
  EXPECT_TRUE(holds(stack(sums), {1, 2, 3}));
}

TEST(Backend, ACompiledStepIsOneGraphLaunch) {
  nn::Sequential model(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Flatten(), nn::Linear(16, 3));
  model.to(kGpu);
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  auto step = compile([&](const Tensor& images, const Tensor& labels) {
    sgd.step(backward(cross_entropy(model(images.to(kGpu)), labels.to(kGpu))));
  });
  const auto train = [&](int steps) {
    while (steps-- > 0) step(rand({2, 1, 4, 4}), arange(2));
    return counts();
  };
  const simulator::Counts before = train(4);
  const simulator::Counts after = train(5);
  EXPECT_EQ(after.graph_launches - before.graph_launches, 5);
  EXPECT_EQ(after.single_launches, before.single_launches);
}

TEST(WithLittleMemory, ASmallerBatchTrainsAfterItHasRunOut) {
  for (const bool compiles : {false, true}) {
    nn::Sequential model(nn::Conv2d(1, 16, 3), nn::ReLU(), nn::Conv2d(16, 2, 3), nn::Flatten(), nn::Linear(288, 2));
    model.to(kGpu);
    optim::Adam adam(model.parameters(), {.lr = 0.01});
    const auto body = [&](const Tensor& images) {
      Tensor loss = cross_entropy(model(images), zeros({images.size(0)}, {DType::i64, kGpu}));
      adam.step(backward(loss));
      return loss;
    };
    auto step = compile(body, {.plan_at_once = true});
    const auto loss_on = [&](int64_t batch) {
      const Tensor images = ones({batch, 1, 16, 16}, kOnGpu);
      return (compiles ? step(images) : body(images)).item<float>();
    };
    int64_t batch = 8192;
    float first_loss = 0;
    for (bool fits = false; !fits;) {
      try {
        first_loss = loss_on(batch);
        fits = true;
      } catch (const OutOfMemory& error) {
        ASSERT_GT(batch /= 2, 1) << error.what();
      }
    }
    EXPECT_LT(batch, 8192);
    for (int repeat = 0; repeat < 5; ++repeat) loss_on(8);
    EXPECT_LT(loss_on(8), first_loss / 2);
  }
}

TEST(WithTwoDevices, TheSecondWorksAloneOnAnyThread) {
  const auto work = [] {
    const TensorOptions second{.device = Device::cuda(1)};
    EXPECT_TRUE(holds(sum(matmul(ones({2, 3}, second), ones({3, 2}).to(second.device))), {12}));
  };
  work();
  std::thread(work).join();
  std::thread([] { synchronize(Device::cuda(1)), empty_cache(Device::cuda(1)); }).join();
}

TEST(WithTwoDevices, TensorsCrossAndTheUsersDeviceStaysCurrent) {
  auto f = compile([](const Tensor& x) { return ((x + 1).to(Device::cuda(1)) * 2).to(kGpu) - 3; });
  for (int call = 0; call < 5; ++call) EXPECT_TRUE(holds(f(full({2}, call, kOnGpu)), {2.0 * call - 1, 2.0 * call - 1}));
  cuda::check(cudaSetDevice(0));
  EXPECT_TRUE(holds(sum(ones({3}, {.device = Device::cuda(1)})), {3}));
  int current = -1;
  cuda::check(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
}

TEST(WithTwoDevices, MemoryFromElsewhereCannotBeBorrowed) {
  float on_host = 0;
  EXPECT_ERROR(from_blob(&on_host, {1}, {.device = kGpu}), "from_blob", "cuda:0");
  EXPECT_ERROR(from_blob(ones({1}, kOnGpu).mutable_data<float>(), {1}, {.device = Device::cuda(1)}), "cuda:1");
}

TEST(WithFailingCaptures, AStepStaysRightAndSaysWhy) {
  auto f = compile([](const Tensor& x) { return x * 2; });
  for (int call = 0; call < 5; ++call) EXPECT_TRUE(holds(f(full({1}, call, kOnGpu)), {2.0 * call}));
  EXPECT_FALSE(f.plan().is_one_launch);
  EXPECT_NE(f.plan().text.find("not launched as a graph: CUDA: "), std::string::npos);
}

TEST(WithAnUnusableGpu, TheBestDeviceIsTheCpuAndCudaThrows) {
  EXPECT_EQ(Device::best(), Device::cpu());
  EXPECT_EQ(distributed::device(), Device::cpu());
  EXPECT_ERROR(ones({1}, kOnGpu), "cuda:0", "unusable", "(simulated)");
}

using Zoo = ::testing::TestWithParam<std::string>;

INSTANTIATE_TEST_SUITE_P(WithoutArithmetic, Zoo, ::testing::ValuesIn(models::names()), [](const auto& each) {
  std::string name = each.param;
  std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '.'; }, '_');
  return name;
});

TEST_P(Zoo, EveryConvolutionPlans) {
  const std::map<std::string, int64_t> sides{{"inception-v3", 299}, {"xception", 299}, {"overfeat", 231},
                                             {"yolo-v1", 448},      {"resnet-20", 32}, {"resnet-32", 32},
                                             {"resnet-56", 32}};
  const int64_t side = sides.contains(GetParam()) ? sides.at(GetParam()) : 224;
  nn::Sequential model = models::create(GetParam(), {.num_classes = 10});
  model.to(kGpu);
  const Tensor images = parameter(zeros({2, 3, side, side}, kOnGpu));
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Autocast mixed(dtype);
    EXPECT_FALSE(backward(sum(model(images))).collect().empty());
  }
}

}  // namespace
}  // namespace spool::testing
