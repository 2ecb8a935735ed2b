#include <csignal>
#include <iostream>
#include <thread>

#include "tests/support/testing.h"

// Every rank runs all of these tests under mpirun; see test_mpirun.py.

namespace spool::testing {
namespace {

namespace all = distributed;

TEST(Collectives, GiveEveryRankTheResult) {
  const double count = all::size();
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16, DType::i32, DType::u8}) {
    const Tensor own = (arange(4, {.device = all::device()}) + all::rank()).reshape({2, 2}).transpose(0, 1).to(dtype);
    const Tensor first = tensor<double>({0, 2, 1, 3}, {2, 2});
    EXPECT_TRUE(near(all::all_reduce(own), (first + (count - 1) / 2) * count));
    EXPECT_TRUE(near(all::all_reduce(own, all::ReduceOp::mean), first + (count - 1) / 2));
    EXPECT_TRUE(near(all::all_reduce(own, all::ReduceOp::max), first + count - 1));
    EXPECT_TRUE(near(all::all_reduce(own, all::ReduceOp::min), first));
    EXPECT_TRUE(near(all::all_gather(own), first + arange(all::size()).reshape({-1, 1, 1})));
    all::broadcast(own, all::size() - 1);
    EXPECT_TRUE(near(own, first + count - 1));
  }
  EXPECT_DOUBLE_EQ(all::mean(all::rank() == 0 ? 6 : NAN, all::rank() == 0 ? 4 : 0), 1.5);
  EXPECT_ERROR(all::on_first_rank([] { throw Error("the disk is full"); }), "the disk is full");
}

TEST(Collectives, KeepTheRangeOfTheirResultAndNaN) {
  const auto own = [](double value, DType dtype) { return full({2}, value, {dtype, all::device()}); };
  for (const auto& [dtype, large] :
       {std::pair{DType::f16, 40000.0}, {DType::bf16, 0x1.8p127}, {DType::f32, 0x1.8p127}}) {
    const Tensor mean = all::all_reduce(own(large, dtype), all::ReduceOp::mean);
    EXPECT_EQ(mean.dtype(), dtype);
    EXPECT_TRUE(holds(mean, {large, large}, 0));
    for (const all::ReduceOp op : {all::ReduceOp::max, all::ReduceOp::min})
      EXPECT_TRUE(holds(all::all_reduce(own(all::rank() == 0 ? NAN : 1, dtype), op), {NAN, NAN}));
  }
  const Tensor largest = all::all_reduce(own(all::rank() - 300, DType::i16), all::ReduceOp::min);
  EXPECT_EQ(largest.dtype(), DType::i16);
  EXPECT_TRUE(holds(largest, {-300, -300}));
}

TEST(Collectives, ThatDifferAreAnError) {
  if (all::size() == 1) GTEST_SKIP();
  EXPECT_ERROR(all::all_reduce(zeros({all::rank() + 1})), "rank 0 is at all_reduce (sum) of f32 [1]", "rank 1", "[2]");
  nn::Linear layer(2, all::rank() == 1 ? 4 : 3);
  optim::SGD sgd(layer.parameters());
  EXPECT_ERROR(all::DataParallel(layer, sgd), "models differ", "weight f32 [3, 2]", "rank 1 has weight f32 [4, 2]");
  all::barrier();
}

/// Only samples whose first feature is large use `rare`, and none uses `unused`.
struct Net : nn::Module {
  Tensor loss(const Tensor& x, const Tensor& labels, bool has_rare) {
    Tensor logits = out(tanh(hidden(x)));
    if (has_rare) logits = logits + rare(x) * (x.slice(1, 0, 1) > 1);
    return cross_entropy(logits, labels);
  }

  nn::Linear& hidden = child("hidden", nn::Linear(4, 16));
  nn::Linear& rare = child("rare", nn::Linear(4, 3));
  nn::Linear& unused = child("unused", nn::Linear(4, 3));
  nn::Linear& out = child("out", nn::Linear(16, 3));
};

struct Setting {
  bool is_parallel = true;
  bool compiles = false;
  all::DataParallelOptions options = {.bucket_bytes = 100};
  int64_t accumulate = 1;
};

// 22 samples in batches of 7 leave one for the last batch, and so some ranks without any.
Tensors trained(const Setting& setting) {
  manual_seed(0);
  const data::Dataset samples = data::tensors(randn({22, 4}), randint(3, {22}));
  manual_seed(setting.is_parallel ? all::rank() : 0);
  data::Loader loader(samples, {.batch_size = 7,
                                .shuffle = true,
                                .device = all::device(),
                                .shard = setting.is_parallel ? all::shard() : data::Shard()});
  Net net;
  net.to(all::device());
  optim::SGD sgd(
      net.parameters(),
      {.lr = 0.3, .momentum = 0.8, .weight_decay = 0.01, .clip_norm = 0.5, .accumulate = setting.accumulate});
  std::optional<all::DataParallel> parallel;
  if (setting.is_parallel) parallel.emplace(net, sgd, setting.options);
  const auto step = [&](const Tensor& x, const Tensor& labels, bool has_rare) {
    Backward pairs = backward(net.loss(x, labels, has_rare));
    parallel ? parallel->step(std::move(pairs), loader.share()) : sgd.step(std::move(pairs));
  };
  auto compiled = compile(step);
  while (loader.epoch() < 6) {
    for (auto [x, labels] : loader) {
      const bool has_rare = any(x.select(1, 0) > 1).item<bool>();
      setting.compiles ? compiled(x, labels, has_rare) : step(x, labels, has_rare);
    }
  }
  EXPECT_TRUE(!setting.compiles || compiled.stats().planned_runs > 0);
  return net.parameters();
}

TEST(DataParallel, GivesTheWeightsOfOneProcess) {
  set_allow_tf32(false);
  const Tensors alone = trained({.is_parallel = false});
  EXPECT_TRUE(near(trained({}), alone, 1e-5));
  EXPECT_TRUE(near(trained({.compiles = true}), alone, 1e-5));
  EXPECT_TRUE(near(trained({.options = {}}), alone, 1e-5));
  EXPECT_TRUE(near(trained({.options = {.dtype = DType::bf16}}), alone, 2e-2));
  EXPECT_TRUE(
      near(trained({.compiles = true, .accumulate = 3}), trained({.is_parallel = false, .accumulate = 3}), 1e-5));
}

TEST(DataParallel, ACompiledStepWithAMetricIsOnePlan) {
  Net net;
  net.to(all::device());
  optim::SGD sgd(net.parameters());
  all::DataParallel parallel(net, sgd, {.bucket_bytes = 100});
  const Tensor x = randn({5, 4}, {.device = all::device()});
  const Tensor labels = randint(3, {5}, {.device = all::device()});
  auto step = compile([&] {
    const Tensor loss = net.loss(x, labels, true);
    parallel.step(backward(loss));
    return Tensors{detach(loss), all::all_reduce(loss)};
  });
  for (int call = 0; call < 6; ++call) {
    const Tensors losses = step();
    EXPECT_TRUE(near(losses[1], sum(all::all_gather(losses[0]))));
  }
  EXPECT_EQ(step.stats().plans_built, 1);
  EXPECT_EQ(step.stats().planned_runs + step.stats().unplanned_runs, 6);
}

TEST(DataParallel, RanksThatCompileKeepInStepWithRanksThatDoNot) {
  Net net;
  net.to(all::device());
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  all::DataParallel parallel(net, sgd, {.bucket_bytes = 100});
  const Tensor x = randn({5, 4}, {.device = all::device()}) + all::rank();
  const auto body = [&] {
    for (int turn = 0; turn < 2; ++turn) {
      parallel.step(backward(net.loss(x, zeros({5}, {DType::i64, all::device()}), true)));
      EXPECT_EQ(all::all_reduce(zeros({0}, {.device = all::device()})).numel(), 0);
    }
    all::barrier();
  };
  auto compiled = compile(body);
  for (int call = 0; call < 4; ++call) all::rank() == 0 ? compiled() : body();
  for (const Tensor& param : net.parameters())
    EXPECT_TRUE(near(all::all_reduce(param, all::ReduceOp::max), param, 1e-6));
}

/// The last rank fails as the word says, while the others go on.
void fail_on_one_rank(const std::string& how) {
  const auto fail = [&] {
    if (all::rank() != all::size() - 1) return;
    if (how == "kill") std::raise(SIGKILL);
    throw std::runtime_error("a bad sample");
  };
  nn::Linear layer(2, 2);
  optim::SGD sgd(layer.parameters());
  all::DataParallel parallel(layer, sgd);
  const CustomOp fragile(
      "fragile", [](const Tensors& x) { return x; },
      [&](const CustomOp::Context& context) { return fail(), context.grads; });
  if (how != "in_backward") fail();
  parallel.step(backward(sum(fragile({layer(ones({2}))})[0])));
}

TEST(DataParallel, WithALossScalerAllRanksSkipAnOverflow) {
  for (const bool compiles : {false, true}) {
    nn::Linear layer(1, 1, {.bias = false});
    layer.to(all::device());
    layer.weight.fill_(1);
    optim::SGD sgd(layer.parameters(), {.lr = 0.5});
    optim::LossScaler scaler({.init_scale = 1024});
    all::DataParallel parallel(layer, sgd);
    const auto body = [&](const Tensor& x) { parallel.step(scaler, sum(layer(x))); };
    auto compiled = compile(body, {.plan_at_once = true});
    const auto step = [&](double value) {
      const Tensor x = full({1, 1}, value, {.device = all::device()});
      compiles ? compiled(x) : body(x);
    };
    step(all::rank() == all::size() - 1 ? 1e36 : 1);
    EXPECT_TRUE(holds(layer.weight, {1}, 0));
    EXPECT_TRUE(holds(scaler.scale(), {512}, 0));
    step(all::rank());
    EXPECT_TRUE(holds(layer.weight, {1 - 0.25 * (all::size() - 1)}));
  }
}

TEST(DataParallel, TrainsTheRowsThatAnyRankLooksUpInASparseTable) {
  nn::Embedding table(8, 2, {.sparse = true});
  table.to(all::device());
  table.weight.fill_(0);
  optim::SparseAdam lazy(table.parameters(), {.lr = 0.1});
  all::DataParallel parallel(table, lazy);
  parallel.step(backward(sum(table(full({3}, all::rank(), {.device = all::device()})))));
  EXPECT_TRUE(near(table.weight, where(arange(8) < all::size(), -0.1, 0.0).unsqueeze(1).expand({8, 2}), 1e-5));
}

}  // namespace
}  // namespace spool::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  if (argc == 1) return RUN_ALL_TESTS();
  const std::string how = argv[1];
  if (how == "joined_on_a_thread") {
    std::thread(spool::distributed::barrier).join();
    return spool::distributed::mean(1) == 1 ? 0 : 1;
  }
  try {
    spool::testing::fail_on_one_rank(how);
  } catch (const std::exception& error) {
    if (how == "uncaught") throw;
    std::cerr << error.what() << '\n';
    return how == "status" ? 3 : 0;
  }
}
