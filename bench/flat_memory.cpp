// Trains for 100,000 steps on shapes that keep changing, eager and compiled in turn, and prints the process's memory.

#include <fmt/format.h>
#include <spool/spool.h>
#include <unistd.h>

#include <fstream>
#include <random>

using namespace spool;

int main() {
  nn::Conv1d conv(4, 8, 3, {.padding = 1});
  nn::LSTM lstm(8, 16);
  optim::Adam adam(conv.parameters());
  adam.add_group(lstm.parameters(), {});
  const auto step = [&](const Tensor& x) {
    adam.step(backward(mean(square(lstm(relu(conv(x)).permute({2, 0, 1})).output))));
  };
  auto compiled = compile(step, {.cache_bytes = std::size_t{16} << 20});
  std::mt19937 sizes(0);  // NOLINT(bugprone-random-generator-seed)
  for (int count = 1; count <= 100'000; ++count) {
    const Tensor x = randn({1 + static_cast<int64_t>(sizes() % 16), 4, 1 + static_cast<int64_t>(sizes() % 24)});
    count % 2 == 0 ? step(x) : compiled(x);
    if (count % 10'000 != 0) continue;
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    fmt::print("{} steps: {} MB resident\n", count, pages * getpagesize() / 1'000'000);
  }
}
