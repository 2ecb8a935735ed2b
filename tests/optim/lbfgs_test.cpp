#include "tests/support/exports.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

using namespace optim;

DEVICE_SUITE(QuasiNewton);

Tensor rosenbrock(const Tensor& x) {
  const Tensor front = x.slice(0, 0, -1);
  return sum(100 * square(x.slice(0, 1) - square(front)) + square(1 - front));
}

TEST_P(QuasiNewton, StepsArePyTorchsAlsoAfterResuming) {
  const Tensor start = reals({-1.2, 1, 0.5, -0.3}, {4}, DType::f64);
  const auto path = scratch_folder() / "run.ckpt";
  const auto expect_run = [&](const std::string& name, const LBFGSOptions& options) {
    for (const bool resumes : {false, true}) {
      const Tensor x = parameter(start);
      LBFGS lbfgs({x}, options);
      auto compiled = compile([&] { return rosenbrock(x); });
      Tensors results;
      for (int step = 0; step < 3; ++step) {
        results.push_back(lbfgs.step([&] { return resumes ? compiled() : rosenbrock(x); }));
        if (!resumes) continue;
        save_checkpoint(path, lbfgs);
        lbfgs = LBFGS({x}, options);
        load_checkpoint(path, lbfgs);
      }
      results.push_back(x);
      EXPECT_TRUE(matches_pytorch(name, {{"x", start}}, results)) << name;
    }
  };
  expect_run("LBFGS", {.lr = 0.1, .max_iter = 4, .history_size = 3});
  expect_run("LBFGS_with_line_search",
             {.max_iter = 6, .max_eval = 50, .history_size = 4, .line_search_fn = LineSearch::strong_wolfe});
}

TEST_P(QuasiNewton, FindsTheMinimumPastPlacesWithoutALoss) {
  nn::Linear frozen(1, 1);
  frozen.to(device());
  frozen.freeze();
  const Tensor weight = detach(frozen.weight).clone();
  const Tensor x = parameter(reals({30, 0.01}));
  LBFGS lbfgs({x, frozen.weight}, {.max_iter = 100, .line_search_fn = LineSearch::strong_wolfe});
  const auto loss = [&] { return sum(x - 2 * log(x)) + sum(frozen.weight); };
  lbfgs.step(loss);
  EXPECT_TRUE(holds(x, {2, 2}, 1e-3));
  EXPECT_TRUE(near(frozen.weight, weight, 0));
}

TEST(LBFGS, FailuresLeaveTheParameters) {
  const Tensor x = parameter(tensor({-1.2, 1.0}));
  LBFGS lbfgs({x}, {.line_search_fn = LineSearch::strong_wolfe});
  int calls = 0;
  EXPECT_ERROR(lbfgs.step([&] { return ++calls < 2 ? rosenbrock(x) : x; }), "one element");
  EXPECT_ERROR(lbfgs.step([&] { return sum(sqrt(x)); }), "not finite");
  EXPECT_TRUE(holds(x, {-1.2, 1}, 0));
  lbfgs.step([&] { return rosenbrock(x); });
  EXPECT_ERROR(LBFGS({parameter(ones({3}))}).load_state_dict(lbfgs.state_dict()), "[2]", "[3]");
  EXPECT_ERROR(LBFGS({x}, {.history_size = 0}), "history_size");
}

}  // namespace
}  // namespace spool::testing
