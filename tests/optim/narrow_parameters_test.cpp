#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

COMPILE_SUITE(NarrowParameters);

/// Each kind of optimizer, with the options that make its update longest, at rates far below a weight's last place.
void for_each_optimizer(const auto& check) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    check(dtype, [](const Tensor& w) { return optim::SGD({w}, {.lr = 1e-4}); });
    check(dtype, [](const Tensor& w) {
      return optim::SGD({w}, {.lr = 1e-4, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true, .accumulate = 2});
    });
    check(dtype, [](const Tensor& w) { return optim::AdamW({w}, {.lr = 1e-4}); });
    check(dtype, [](const Tensor& w) {
      return optim::Adam({w}, {.lr = 1e-4, .weight_decay = 0.1, .amsgrad = true, .clip_value = 1});
    });
    check(dtype, [](const Tensor& w) {
      return optim::RMSProp({w}, {.lr = 1e-4, .weight_decay = 0.1, .momentum = 0.5, .centered = true, .clip_value = 1});
    });
    check(dtype, [](const Tensor& w) { return optim::AdaGrad({w}, {.lr = 2e-4}); });
  }
}

TEST_P(NarrowParameters, AreTheRoundedWeightsOfAnF32Run) {
  for_each_optimizer([&](DType dtype, const auto& make) {
    for (const bool is_scaled : {false, true}) {
      const Tensor start = randn({200}, on_device(dtype));
      const Tensor slope = randn({200}, on_device(dtype)).to(DType::f32);
      const auto trained = [&](DType own) {
        Tensor w = parameter(start.to(own).clone());
        auto optimizer = make(w);
        optim::LossScaler scaler({.init_scale = 4});
        auto step = compile([&] {
          const Tensor loss = sum(w.to(DType::f32) * slope);
          is_scaled ? scaler.step(optimizer, loss) : optimizer.step(backward(loss));
        });
        for (int count = 0; count < 40; ++count) step();
        return detach(w).to(dtype);
      };
      const Tensor expected = trained(DType::f32);
      EXPECT_GT(sum(expected != start).template item<int>(), 40);
      EXPECT_TRUE(near(trained(dtype), expected, 0));
    }
  });
}

TEST_P(NarrowParameters, ResumeBitForBit) {
  const auto path = scratch_folder() / "run.ckpt";
  for_each_optimizer([&](DType dtype, const auto& make) {
    const auto advance = [](const Tensor& w, optim::Optimizer& optimizer) {
      for (int count = 0; count < 15; ++count) optimizer.step(backward(sum(sin(w))));
    };
    const Tensor w = parameter(randn({200}, on_device(dtype)));
    auto unbroken = make(w);
    advance(w, unbroken);
    save_checkpoint(path, w, unbroken);
    advance(w, unbroken);

    Tensor other = parameter(zeros_like(w));
    auto resumed = make(other);
    load_checkpoint(path, other, resumed);
    advance(other, resumed);
    EXPECT_TRUE(near(other, w, 0));
  });
}

TEST_P(NarrowParameters, KeepTheirRemainderInANewGroupButNotWhenOverwritten) {
  const Tensor w = parameter(ones({1}, on_device(DType::bf16)));
  optim::SGD sgd({w}, {.lr = 0x1p-9});
  sgd.step(backward(sum(w)));
  EXPECT_TRUE(holds(w, {1}, 0));
  sgd.add_group({w}, {.momentum = 0.5, .dampening = 0.5});
  sgd.step(backward(sum(w)));
  EXPECT_TRUE(holds(w, {1 - 0x1p-8}, 0));

  sgd.add_group({w}, {.momentum = 0});
  sgd.step(backward(sum(w)));
  w.fill_(0);
  sgd.step(backward(sum(w)));
  EXPECT_TRUE(holds(w, {-0x1p-9}, 0));
}

TEST_P(NarrowParameters, TakeTheStateOfAnotherDtype) {
  const Tensor narrow = parameter(ones({2}, on_device(DType::f16)));
  const Tensor wide = parameter(ones({2}, on_device()));
  optim::Adam of_narrow({narrow}, {.lr = 1e-5});
  optim::Adam of_wide({wide}, {.lr = 1e-5});
  of_narrow.step(backward(sum(narrow)));
  of_wide.load_state_dict(of_narrow.state_dict());
  of_wide.step(backward(sum(wide)));
  of_narrow.load_state_dict(of_wide.state_dict());
  EXPECT_EQ(of_narrow.completed_steps(), 2);
  const StateDict state = of_narrow.state_dict();
  EXPECT_TRUE(holds(std::ranges::find(state, "Adam.0.remainder", &NamedTensor::name)->tensor, {0, 0}, 0));
}

}  // namespace
}  // namespace spool::testing
