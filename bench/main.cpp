// Times one training step of each workload, with the flags, the method and the JSON lines of peer_torch.py.

#include <fmt/format.h>

#include <algorithm>

#include "bench/models/models.h"
#include "bench/timing.h"
#include "bench/workloads.h"
#include "spool/data/readers.h"
#include "spool/distributed.h"
#include "spool/ops/random.h"
#include "spool/profiler.h"
#include "tests/simulator/counts.h"
#include "tools/run_program.h"

namespace {

namespace distributed = spool::distributed;
using bench::Clock;
using bench::seconds_since;

/// A time on a simulated GPU must never pass for a GPU's.
std::string_view name_of(spool::Device device) {
  if (device == spool::Device::cpu()) return "cpu";
  return describe(device).find("(simulated)") != std::string::npos ? "simulated cuda" : "cuda";
}

void report(const bench::Workload& workload, const bench::Setting& setting, double seconds, bool explain) {
  spool::manual_seed(0);
  const auto start = Clock::now();
  const auto [step, plan, tensors] = workload.prepare(setting);
  step();
  const double first_step = seconds_since(start);
  // Compiling, and on a GPU capturing, is over after a few steps. Ranks must agree on the count, so the clock cannot
  // set it.
  const double milliseconds = bench::median_ms(step, setting.device, distributed::size() > 1 ? 0 : seconds, 8);
  const spool::MemoryStats before = memory_stats(setting.device);
  std::string profile;
  if (explain) {
    const spool::Profiler profiler;
    step();
    profile = profiler.table();
  }
  if (distributed::rank() != 0) return;
  fmt::print(
      R"({{"workload": "{}", "device": "{}", "dtype": "{}", "mode": "{}", "first_step_s": {:.2f}, "ms": {:.4f}, )"
      R"("peak_mb": {}}})"
      "\n",
      workload.name, name_of(setting.device), to_string(setting.dtype), setting.compiled ? "compile" : "eager",
      first_step, milliseconds, before.peak_bytes / 1'000'000);
  std::fflush(stdout);
  if (!explain) return;
  fmt::print(stderr, "{}{} system allocations in a step\n", profile,
             memory_stats(setting.device).system_allocations - before.system_allocations);
  if (!plan) return;
  const spool::PlanReport built = plan();
  fmt::print(stderr, "{} ops in {} kernels{}, an arena of {:.1f} MB, built in {:.3f} s\n", built.ops, built.kernels,
             built.is_one_launch ? " (one launch)" : "",
             static_cast<double>(built.arena_bytes + built.workspace_bytes) / 1e6, built.build_seconds);
}

/// What one step asks of the simulated GPU, once it has been compiled and captured.
void print_counts(const bench::Workload& workload, const bench::Setting& setting, bool explain) {
  using spool::simulator::current_counts;
  if (!current_counts()) throw spool::Error("--counts needs the simulated GPU; run ./dev bench counts");
  spool::manual_seed(0);
  const bench::Prepared prepared = workload.prepare(setting);
  for (int step = 0; step < 8; ++step) prepared.step();
  const spool::simulator::Counts before = *current_counts();
  prepared.step();
  const spool::simulator::Counts after = *current_counts();
  const std::int64_t bytes = after.own_bytes - before.own_bytes;
  const spool::MemoryStats memory = memory_stats(setting.device);
  fmt::print(R"({{"workload": "{}", "dtype": "{}", "mode": "{}", "launches": {}, "own_bytes": {}, )"
             R"("wide_share": {:.3f}, "spilling_launches": {}, "peak_bytes": {}, "reserved_bytes": {}}})"
             "\n",
             workload.name, to_string(setting.dtype), setting.compiled ? "compile" : "eager",
             after.launches - before.launches, bytes,
             static_cast<double>(after.wide_bytes - before.wide_bytes) / std::max(static_cast<double>(bytes), 1.0),
             after.spilling_launches - before.spilling_launches, memory.peak_bytes, memory.reserved_bytes);
  if (explain && prepared.plan) fmt::print(stderr, "{}", prepared.plan().text);
}

/// Leaves the first weights and the batches in `folder`, for same_losses.py.
void print_losses(const bench::Workload& workload, const bench::Setting& setting, const std::filesystem::path& folder) {
  spool::manual_seed(0);
  const bench::Prepared prepared = workload.prepare(setting);
  for (int index = 0; const spool::Tensor& tensor : prepared.start)
    spool::data::write_npy(folder / fmt::format("{:03}.npy", index++), tensor);
  for (int step = 0; step < 5; ++step) fmt::print("{}\n", prepared.step().item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<bench::Workload> workloads = bench::workloads();
  const auto all_names = [&] {
    std::vector<std::string> all(workloads.size());
    std::ranges::transform(workloads, all.begin(), &bench::Workload::name);
    return all;
  };
  std::vector<std::string> names = all_names();
  for (const auto family : {bench::image_models, bench::sequence_models, bench::vector_models})
    std::ranges::move(family(), std::back_inserter(workloads));
  bench::ModelSizes sizes;
  std::string device = "cpu";
  std::vector<std::string> dtypes{"f32"};
  std::vector<std::string> modes{"eager"};
  double seconds = 1.5;
  bool explain = false;
  bool counts = false;
  std::string losses;

  CLI::App app("Times one training step of each workload.", "spool-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("workloads", names)->check(CLI::IsMember(all_names()));
  const auto set_sizes = [&](const std::vector<std::string>& words) {
    for (std::size_t index = 0; index + 1 < words.size(); index += 2)
      sizes.values[words[index]] = std::stoll(words[index + 1]);
  };
  app.add_option_function<std::vector<std::string>>("--size", set_sizes, "A name and a number, for ./dev bench models")
      ->type_size(2);
  app.add_option("--device", device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--dtype", dtypes)->check(CLI::IsMember({"f32", "bf16"}));
  app.add_option("--mode", modes)->check(CLI::IsMember({"eager", "compile"}));
  app.add_option("--seconds", seconds, "Timed per row")->check(CLI::Range(0.0, 3600.0));
  app.add_flag("--explain", explain, "Print a profile of one step, and the size of its plan, on standard error");
  app.add_flag("--counts", counts, "Print the launches and bytes of a step instead, for ./dev bench counts");
  app.add_option("--losses", losses, "Print five losses instead, and write the weights and batches to this folder");
  return support::run_program(app, argc, argv, [&] {
    spool::set_allow_tf32(true);  // As the peer does.
    for (const std::string& name : names) {
      for (const std::string& dtype : dtypes) {
        for (const std::string& mode : modes) {
          const bench::Setting setting{spool::Device::parse(device),
                                       dtype == "bf16" ? spool::DType::bf16 : spool::DType::f32, mode == "compile",
                                       sizes};
          const bench::Workload& workload = *std::ranges::find(workloads, name, &bench::Workload::name);
          if (counts) {
            print_counts(workload, setting, explain);
          } else {
            losses.empty() ? report(workload, setting, seconds, explain) : print_losses(workload, setting, losses);
          }
          empty_cache(setting.device);
        }
      }
    }
  });
}
