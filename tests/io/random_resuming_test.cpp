#include <deque>
#include <random>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

// Draws training set-ups, stops each at random steps, resumes it in fresh objects, and compares with the unbroken run.

namespace spool::testing {
namespace {

using namespace optim;

constexpr int kSteps = 14;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int below(int count) { return static_cast<int>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  double rate() { return 0.01 * (1 + below(9)); }

 private:
  std::mt19937_64 engine_;
};

Schedule built_in_schedule(Dice& dice) {
  const double rate = dice.rate();
  const int length = 1 + dice.below(kSteps);
  const std::vector<Schedule> all{rate,
                                  cosine(rate, length),
                                  exponential(rate, 0.9),
                                  factor(rate, length),
                                  polynomial(rate, length, 2, 0.001),
                                  multi_step(rate, {2, length}),
                                  one_cycle(rate, length + 4)};
  const Schedule& chosen = all[dice.below(7)];
  return dice.one_in(4) ? warm_up(length, chosen) : chosen;
}

/// All of it depends on the seed alone, but for the weights and the loader's order, which a checkpoint must bring.
class Training {
 public:
  Training(std::uint64_t seed, Device device) : seed_(seed), dice_(seed), loader_(make_loader(device)) {
    model_.to(device);
    ema_ = ema_.to(device);
    const std::array makers{&Training::make_sgd, &Training::make_adam, &Training::make_adamw, &Training::make_rmsprop,
                            &Training::make_adagrad};
    (this->*makers[dice_.below(5)])();
  }

  void with_parts(const auto& action) { action(model_, *optimizer_, loader_, scaler_, ema_, losses_, steps_); }

  void run_until(int stop) {
    const auto body = [&](const Tensor& x, bool overflows) {
      Tensor loss = mean(square(model_(x) - 1));
      is_scaled_ ? scaler_.step(*optimizer_, loss * (overflows ? INFINITY : 1)) : optimizer_->step(backward(loss));
      return loss;
    };
    auto compiled = compile(body, {.plan_at_once = true});
    while (steps_ < stop) {
      for (const auto& [x] : loader_) {
        Dice events(seed_ * kSteps + steps_);
        const bool overflows = events.one_in(5);
        losses_.push_back((compiles_ ? compiled(x, overflows) : body(x, overflows)).item<double>());
        ema_ += 0.1 * (detach(model_.parameters()[0]) - ema_);
        change_rates(events);
        if (++steps_ == stop) return;
      }
      if (flushes_) optimizer_->flush();
    }
  }

  Tensors results() const {
    Tensors all{tensor(losses_), ema_, scaler_.scale(), tensor({optimizer_->learning_rate(groups_ - 1)})};
    for (const NamedTensor& each : model_.state_dict()) all.push_back(each.tensor);
    return all;
  }

 private:
  data::Loader<1> make_loader(Device device) {
    const data::Dataset noisy(8 + 2 * dice_.below(4), [](int64_t index) { return std::array{randn({3}) + index}; });
    return data::Loader(noisy, {.batch_size = 2 + 2 * dice_.below(3),
                                .shuffle = !dice_.one_in(3),
                                .num_workers = dice_.below(3),
                                .drop_last = dice_.one_in(2),
                                .device = device});
  }

  Schedule schedule() {
    if (dice_.one_in(2)) return built_in_schedule(dice_);
    const int start = dice_.below(6);
    if (dice_.one_in(5)) return [start](int64_t step) { return 0.1 / static_cast<double>(1 + start + step); };
    Plateau& plateau = plateaus_.emplace_back(dice_.rate(), PlateauOptions{.factor = 0.7, .patience = dice_.below(3)});
    if (dice_.one_in(2)) return warm_up(start, plateau);
    return [&plateau, start](int64_t step) { return step < start ? 0.01 : plateau(step) / 2; };
  }

  template <class Algorithm, class Options>
  void make(Options options) {
    options.lr = schedule();
    options.weight_decay = 0.1 * dice_.below(2);
    options.rescale_grad = 1.0 / (1 + dice_.below(2));
    if (dice_.one_in(2)) options.clip_norm = 1;
    if (dice_.one_in(3)) options.clip_value = 0.3;
    options.accumulate = 1 + dice_.below(3);
    const Tensors params = model_.parameters();
    Algorithm algorithm({params.begin(), params.end() - 1}, options);
    for (const int count = 1 + dice_.below(3); groups_ < count; ++groups_) {
      Options group{.weight_decay = 0.05 * dice_.below(2)};
      if (dice_.one_in(2)) group.lr = schedule();
      algorithm.add_group({params.back(), params[dice_.below(5)]}, group);
    }
    optimizer_.emplace(std::move(algorithm));
  }

  void make_sgd() {
    const int kind = dice_.below(4);
    make<SGD>(SGDOptions{.momentum = kind > 0 ? 0.8 : 0, .dampening = kind == 2 ? 0.3 : 0, .nesterov = kind == 3});
  }
  void make_adam() {
    make<Adam>(AdamOptions{.amsgrad = dice_.one_in(2), .form = static_cast<AdamForm>(dice_.below(3))});
  }
  void make_adamw() { make<AdamW>(AdamWOptions{.betas = {0.7, 0.9}}); }
  void make_rmsprop() { make<RMSProp>(RMSPropOptions{.momentum = 0.5 * dice_.below(2), .centered = dice_.one_in(2)}); }
  void make_adagrad() { make<AdaGrad>(AdaGradOptions{.lr_decay = 0.1 * dice_.below(2)}); }

  void change_rates(Dice& events) {
    for (Plateau& plateau : plateaus_) plateau.observe(losses_.back());
    if (!events.one_in(8)) return;
    const int group = events.below(groups_);
    optimizer_->set_learning_rate(events.one_in(2) ? optimizer_->learning_rate(group) / 2 : built_in_schedule(events),
                                  group);
  }

  std::uint64_t seed_;
  Dice dice_;
  bool is_scaled_ = dice_.one_in(2);
  bool flushes_ = dice_.one_in(2);
  bool compiles_ = dice_.one_in(4);
  data::Loader<1> loader_;
  nn::Sequential model_{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Tanh(), nn::Dropout(0.2), nn::Linear(4, 2)};
  std::deque<Plateau> plateaus_;
  std::optional<Optimizer> optimizer_;
  int groups_ = 1;
  LossScaler scaler_{{.init_scale = 100, .growth_factor = 1.5, .growth_interval = 2}};
  Tensor ema_ = zeros({4, 3});
  std::vector<double> losses_;
  int steps_ = 0;
};

DEVICE_SUITE(RandomTraining);

TEST_P(RandomTraining, ResumesBitForBit) {
  const auto path = scratch_folder() / "run.ckpt";
  const bool is_cpu = device() == Device::cpu();
  for (int seed = 0; seed < (is_cpu ? 150 : 10); ++seed) {
    manual_seed(seed);
    Training unbroken(seed, device());
    unbroken.run_until(kSteps);

    manual_seed(seed);
    auto run = std::make_unique<Training>(seed, device());
    Dice dice(~seed);
    for (int stop = dice.below(kSteps); stop < kSteps; stop += 1 + dice.below(kSteps)) {
      run->run_until(stop);
      run->with_parts([&](const auto&... parts) { save_checkpoint(path, parts...); });
      run = std::make_unique<Training>(seed, device());
      run->with_parts([&](auto&... parts) { load_checkpoint(path, parts...); });
    }
    run->run_until(kSteps);
    ASSERT_TRUE(near(run->results(), unbroken.results(), is_cpu ? 0 : 1e-5)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace spool::testing
