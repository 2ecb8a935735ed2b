// Times one training step of each workload, with the flags, the method and the JSON lines of peer_torch.py.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "bench/workloads.h"
#include "examples/support/program.h"
#include "spool/ops/random.h"

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The median over five rounds of the mean step time, after a warm-up.
double median_ms(const bench::Step& step, spool::Device device, double seconds) {
  const auto mean_seconds = [&](int count) {
    const auto start = Clock::now();
    for (int index = 0; index < count; ++index) step();
    synchronize(device);
    return seconds_since(start) / count;
  };
  mean_seconds(3);
  std::array<double, 5> rounds{};
  const int count = std::max(1, static_cast<int>(seconds / rounds.size() / mean_seconds(2)));
  std::ranges::generate(rounds, [&] { return mean_seconds(count); });
  std::ranges::sort(rounds);
  return 1e3 * rounds[rounds.size() / 2];
}

void report(const bench::Workload& workload, spool::Device device, double seconds) {
  spool::manual_seed(0);
  const auto start = Clock::now();
  const bench::Step step = workload.prepare(device);
  step();
  const double first_step = seconds_since(start);
  fmt::print(
      R"({{"workload": "{}", "device": "{}", "dtype": "f32", "mode": "eager", "first_step_s": {:.2f}, "ms": {:.4f}}})"
      "\n",
      workload.name, device == spool::Device::cpu() ? "cpu" : "cuda", first_step, median_ms(step, device, seconds));
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<bench::Workload> workloads = bench::workloads();
  std::vector<std::string> names(workloads.size());
  std::ranges::transform(workloads, names.begin(), &bench::Workload::name);
  std::string device = "cpu";
  std::vector<std::string> dtypes{"f32"};
  std::vector<std::string> modes{"eager"};
  double seconds = 1.5;

  CLI::App app("Times one training step of each workload.", "spool-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("workloads", names)->check(CLI::IsMember(names));
  app.add_option("--device", device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--dtype", dtypes)->check(CLI::IsMember({"f32"}));
  app.add_option("--mode", modes)->check(CLI::IsMember({"eager"}));
  app.add_option("--seconds", seconds, "Timed per row")->check(CLI::Range(0.0, 3600.0));
  return support::run_program(app, argc, argv, [&] {
    for (const std::string& name : names) {
      report(*std::ranges::find(workloads, name, &bench::Workload::name), spool::Device::parse(device), seconds);
      empty_cache(spool::Device::parse(device));
    }
  });
}
