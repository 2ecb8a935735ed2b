#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "tests/support/testing.h"

// A seeded property test: whatever a random program does eagerly, it does compiled.

namespace spool::testing {
namespace {

COMPILE_SUITE(RandomPrograms);

constexpr int64_t kSide = 6;

/// Plays one program, which its seed decides, on square matrices. It has state that lasts from call to call.
class Player {
 public:
  /// An unruly program also touches memory itself, meets errors, and has values that are not finite.
  Player(int seed, Device device, bool is_unruly)
      : seed_(seed),
        is_unruly_(is_unruly),
        options_{.dtype = seed % 2 == 0 ? DType::f64 : DType::f32, .device = device} {
    manual_seed(seed);
    for (int index = 0; index < 2; ++index) {
      weights_.push_back(parameter(randn({kSide, kSide}, options_) / 2));
      state_.push_back(randn({kSide, kSide}, options_));
    }
    if (is_unruly && seed % 3 == 0) {
      constexpr std::array kSpecial{double{NAN}, double{INFINITY}, -double{INFINITY}, 1e-40, 1e-310, -0.0};
      for (const Tensor& each : {weights_[1], state_[1]})
        each[below(kSide)][below(kSide)].fill_(kSpecial.at(below(kSpecial.size())));
    }
    optimizer_.emplace(weights_, optim::SGDOptions{.lr = optim::exponential(0.05, 0.9), .momentum = 0.5});
  }

  /// `number` differs from call to call, and so does whether the given `rows` are in range.
  Tensors play(const Tensor& input, double number, const Tensor& rows) {
    engine_.seed(seed_);
    rows_ = rows;
    plain_ = {input, state_[0], state_[1]};
    tracked_ = weights_;
    for (int count = 5 + below(25); count > 0; --count) is_unruly_&& below(5) == 0 ? misbehave(number) : act(number);
    Tensors results{pick(plain_), pick(plain_)};
    if (below(3) > 0) {
      const Tensor loss = mean(tanh(tracked_.back() + pick(tracked_)));
      results.push_back(detach(loss));
      optimizer_->step(backward(loss));
    }
    plain_.clear();
    tracked_.clear();
    return results;
  }

  Tensors everything_kept() const {
    return {weights_[0], weights_[1], state_[0], state_[1], full({}, optimizer_->completed_steps()), tensor(lent_)};
  }

 private:
  int below(std::size_t limit) { return static_cast<int>(engine_() % limit); }
  Tensor pick(const Tensors& pool) { return pool[pool.size() - 1 - std::min(below(pool.size()), below(pool.size()))]; }

  /// Something that broadcasts to a square.
  Tensor view(const Tensor& x) {
    switch (below(8)) {
      case 0:
        return x.transpose(0, 1);
      case 1:
        return x[below(kSide)];
      case 2:
        return x.slice(1, 2, 3);
      default:
        return x;
    }
  }

  Tensor compute(const Tensor& a, const Tensor& b, double number) {
    switch (below(16)) {
      case 14:
      case 15:
        return tanh(matmul(a, a.requires_grad() ? weights_[0] : state_[0]));
      case 0:
        return a + view(b);
      case 1:
        return tanh(a * view(b));
      case 2:
        return a * number - view(b);
      case 3:
        return relu(a.transpose(0, 1)) + 1;
      case 4:
        return tanh(matmul(a, b));
      case 5:
        return a - mean(b, below(2), {.keepdim = true});
      case 6:
        return where(view(b) > 0.1, a, number);
      case 7:
        return dropout(a, {.p = 0.3});
      case 8:
        return cat({sigmoid(a.slice(1, 0, 2)), b.slice(1, 2) * 0.5}, 1);
      case 9:
        return sigmoid(a.reshape({4, 9})).reshape({kSide, kSide}) + zeros_like(b);
      case 10:
        return softmax(a, below(2)) + randn({kSide}, options_);
      case 11:
        return a + (b > 0).to(DType::u8).to(a.dtype());
      case 12:
        return tanh(linear(a, b, b[0]));
      default:
        return a.clone();
    }
  }

  void write(const Tensor& target, const Tensor& source, double number) {
    switch (below(6)) {
      case 0:
        target += tanh(view(source));
        break;
      case 1:
        target *= number;
        break;
      case 2:
        target.copy_(view(source));
        break;
      case 3:
        target.slice(1, 1, 4) -= source.slice(1, 2, 5) / 2;
        break;
      case 4:
        target[below(kSide)].fill_(number);
        break;
      default:
        target.transpose(0, 1).slice(0, 0, kEnd, 2).copy_(source.slice(0, 3));
    }
  }

  void act(double number) {
    const Tensor a = pick(plain_);
    const Tensor b = pick(plain_);
    const int action = below(20);
    if (action < 5) {
      write(a, b, number);
    } else if (action < 11) {
      plain_.push_back(compute(a, b, number));
    } else if (action < 18) {
      // A copy, since later writes must not reach what backward has saved.
      const Tensor other = below(2) == 0 ? b.clone() : pick(tracked_);
      tracked_.push_back(compute(pick(tracked_), other, number));
    } else if (action == 18) {
      plain_.push_back(a.transpose(0, 1));
    } else if (below(4) == 0) {
      plain_.push_back(a * std::tanh(sum(b).item<double>()));
    }
  }

  void misbehave(double number) {
    const Tensor a = pick(plain_);
    const auto borrowed = [&] { return from_blob(lent_.data(), {kSide, kSide}, {.dtype = DType::f64}); };
    const bool is_on_host = options_.device.kind() == Device::Kind::cpu;
    const int action = below(7);
    if (action == 0) {
      plain_.push_back(borrowed().clone().to(options_.device).to(a.dtype()));
      std::ranges::fill(lent_, number);
    } else if (action == 1) {
      borrowed().copy_(a.to(Device::cpu()));
      plain_.push_back(a + std::tanh(lent_[7]));
    } else if (action == 2 && is_on_host && options_.dtype == DType::f64) {
      if (raw_ == nullptr || below(2) == 0) raw_ = state_[0].mutable_data<double>();
      raw_[0] = number;
    } else if (action == 3) {
      state_[1] = lerp(state_[1], tanh(a), 0.1);
    } else if (action == 4 && is_on_host) {
      try {
        plain_.push_back(index_select(a, 0, rows_));
      } catch (const Error&) {
        plain_.push_back(a * 2);
      }
    } else if (action == 5 && is_on_host) {
      tracked_.push_back(index_select(pick(tracked_), 1, rows_ + 0));
    } else {
      plain_.push_back(a + a[static_cast<int64_t>(number * 100) % kSide]);
    }
  }

  int seed_;
  bool is_unruly_;
  TensorOptions options_;
  std::mt19937 engine_{static_cast<unsigned>(seed_)};
  Tensors weights_;
  Tensors state_;
  std::optional<optim::SGD> optimizer_;
  Tensors plain_;
  Tensors tracked_;
  Tensor rows_;
  std::vector<double> lent_ = std::vector<double>(kSide * kSide);
  double* raw_ = nullptr;
};

/// Plays a program several times, eagerly or compiled, and returns all that can be seen of it.
Tensors observe(int seed, Device device, const std::optional<CompileOptions>& options, bool is_unruly = false) {
  Player player(seed, device, is_unruly);
  const auto play = [&](const Tensor& input, double number, const Tensor& rows) {
    return player.play(input, number, rows);
  };
  auto compiled = compile(play, options.value_or(CompileOptions()));
  Tensors seen;
  Tensors inputs;
  for (int call = 0; call < 7; ++call) {
    const Tensor like = player.everything_kept()[0];
    inputs.push_back(randn({2, kSide, kSide}, {.dtype = like.dtype(), .device = device})[call % 2]);
    const double number = call < 3 ? 0.75 : 0.3 + 0.01 * call;
    const Tensor rows = (arange(kSide) + (call % 4 == 3 ? 1 : 0)).to(device);
    try {
      for (const Tensor& result : options ? compiled(inputs.back(), number, rows) : play(inputs.back(), number, rows))
        seen.push_back(result);
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find("out of range"), std::string::npos) << error.what();
    }
  }
  seen.insert(seen.end(), inputs.begin(), inputs.end());
  for (const Tensor& kept : player.everything_kept()) seen.push_back(kept);
  return seen;
}

double tolerance_for(int seed) { return seed % 2 == 0 ? 1e-10 : 1e-4; }

TEST_P(RandomPrograms, CompiledEqualsEager) {
  // On a GPU every new fused kernel has to be compiled.
  for (int seed = 0; seed < (device().kind() == Device::Kind::cpu ? 600 : 30); ++seed) {
    ASSERT_TRUE(
        near(observe(seed, device(), CompileOptions()), observe(seed, device(), std::nullopt), tolerance_for(seed)))
        << "seed " << seed;
  }
}

TEST_P(RandomPrograms, UnrulyOnesToo) {
  for (int seed = 0; seed < (device().kind() == Device::Kind::cpu ? 600 : 15); ++seed) {
    ASSERT_TRUE(near(observe(seed, device(), CompileOptions(), true), observe(seed, device(), std::nullopt, true),
                     tolerance_for(seed)))
        << "seed " << seed;
  }
}

TEST_P(RandomPrograms, PlacedEqualsEager) {
  const CompileOptions options{.placement = {.ops = {{"add", Device::cpu(2)},
                                                     {"copy_", Device::cpu(2)},
                                                     {"matmul", Device::cpu(3)},
                                                     {"SGD", Device::cpu(3)}}}};
  for (int seed = 0; seed < (device().kind() == Device::Kind::cpu ? 150 : 10); ++seed) {
    ASSERT_TRUE(near(observe(seed, device(), options), observe(seed, device(), std::nullopt), tolerance_for(seed)))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace spool::testing
