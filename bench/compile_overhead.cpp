// What `compile` itself costs: the time to trace an op, and a training step whose shapes never repeat.

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>
#include <chrono>

using namespace spool;

namespace {

template <class Body>
double seconds_of(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The body alone is timed, in which nothing runs: the shape rule, the result's handle, the tape if any, and the
/// trace.
double microseconds_per_op(const Tensor& weight) {
  constexpr int kRounds = 250;
  const Tensor input = ones({16, 16});
  double best = 1;
  auto chain = compile([&] {
    Tensor x = input;
    best = std::min(best, seconds_of([&] {
                      for (int round = 0; round < kRounds; ++round) x = tanh(linear(x, weight) * 0.5 + input);
                    }));
  });
  for (int call = 0; call < 200; ++call) chain();
  return 1e6 * best / (4 * kRounds);
}

/// Seconds for steps on sequences whose length and batch size never come twice, eager and compiled in turn.
std::array<double, 2> seconds_with_new_shapes(int64_t hidden) {
  nn::LSTM lstm(8, hidden);
  optim::Adam adam(lstm.parameters());
  const auto step = [&](const Tensor& x) { adam.step(backward(mean(lstm(x).output))); };
  auto compiled = compile(step);
  std::array<double, 2> totals{};
  for (int64_t index = 0; index < 1024; ++index) {
    const Tensor x = randn({1 + index % 32, 1 + index / 32, 8});
    step(x);  // So that neither side pays for the libraries' first sight of a shape.
    for (const int64_t side : {index % 2, 1 - index % 2})
      totals.at(side) += seconds_of([&] { side == 0 ? step(x) : compiled(x); });
  }
  return totals;
}

}  // namespace

int main() {
  const Tensor weight = ones({16, 16});
  fmt::print("recording: {:.3f} us per op, {:.3f} us with the tape\n", microseconds_per_op(weight),
             microseconds_per_op(parameter(weight)));
  for (const int64_t hidden : {8, 128}) {
    const auto [eager, compiled] = seconds_with_new_shapes(hidden);
    fmt::print("new shapes at every step, LSTM of {}: eager {:.3f} s, compiled {:.3f} s\n", hidden, eager, compiled);
  }
}
