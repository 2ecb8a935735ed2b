#include "src/distributed/membership.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "src/base/plugin.h"
#include "src/distributed/through_host.h"
#include "src/runtime/devices.h"

namespace spool::distributed {
namespace {

bool is_out_of_step = false;

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

long number_in(const char* name) { return is_set(name) ? std::strtol(std::getenv(name), nullptr, 10) : 0; }

/// The variable by which the innermost launcher says how many processes it started, if there is one.
const char* size_variable() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (is_set(name)) return name;
  }
  if (is_set("WORLD_SIZE") && is_set("RANK")) return "WORLD_SIZE";
  if (is_set("SLURM_STEP_NUM_TASKS")) return "SLURM_STEP_NUM_TASKS";
  // A batch script has the job's count too, but is a single process.
  return is_set("SLURM_STEP_ID") || number_in("SLURM_PROCID") > 0 ? "SLURM_NTASKS" : nullptr;
}

long launched_size() { return size_variable() != nullptr ? number_in(size_variable()) : 0; }

bool was_launched() {
  return launched_size() > 1 ||
         std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}, is_set);
}

// MPI's own end would wait for ever for ranks that are within a collective.
void leave(int status, void* /*unused*/) {
  if (!job()->is_open()) return;
  std::fflush(nullptr);
  try {
    if (status != 0) fail("distributed", "rank {} exits with status {}", job()->rank, status);
    agree_on("exit");
    job()->leave();
  } catch (const Error& error) {
    fmt::print(stderr, "{}; ending the job\n", error.what());
    job()->abort(status != 0 ? status : 1);
  }
}

Job* join() {
  // Open MPI's own plugins look its symbols up globally.
  Job* joined = plugin_function<JobFactory>("libspool_mpi.so", "MPI", kJobFactory, RTLD_GLOBAL)();
  if (joined->size == 1 && launched_size() > 1) {
    fail("distributed",
         "{} says that {} processes were started, but MPI finds only this one, so each would train alone. Start them "
         "with the mpirun of the MPI that Spool was built with, or with srun --mpi=pmix",
         size_variable(), launched_size());
  }
  if (!is_set("OMP_NUM_THREADS")) set_num_threads(std::max(get_num_threads() / joined->ranks_on_own_cores, 1));
  on_exit(leave, nullptr);
  return joined;
}

}  // namespace

Job* job() {
  static Job* const joined = was_launched() ? join() : nullptr;
  return joined;
}

Collectives& collectives_for(Device device) {
  if (device.kind() == Device::Kind::cpu) return *job();
  static auto& by_index = *new std::map<int, Collectives*>();
  Collectives*& found = by_index[device.index()];
  if (found != nullptr) return *found;
  Backend& gpu = backend_of(device);
  const std::vector<std::string> gpus = exchange(gpu.hardware_id());
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) return *(found = new ThroughHost(*job(), gpu));
  const auto make = plugin_function<GpuCollectivesFactory>("libspool_nccl.so", "NCCL", kGpuCollectivesFactory);
  return *(found = make(*job(), device.index(), gpu.native_stream()));
}

std::vector<std::string> exchange(const std::string& text) {
  constexpr int64_t kWidth = 384;
  std::string own = text.substr(0, kWidth - 1);
  own.resize(kWidth);
  std::string all(job()->size * kWidth, '\0');
  job()->all_gather(View::dense(own.data(), DType::u8, {kWidth}),
                    View::dense(all.data(), DType::u8, {std::ssize(all)}));
  std::vector<std::string> texts;
  for (int rank = 0; rank < job()->size; ++rank) texts.emplace_back(&all[rank * kWidth]);
  return texts;
}

void agree_on(const std::string& action) {
  if (is_out_of_step) fail("distributed", "an earlier error left rank {} out of step with the others", job()->rank);
  const std::vector<std::string> actions = exchange(action);
  const auto other = std::ranges::find_if(actions, [&](const std::string& each) { return each != actions[0]; });
  if (other == actions.end()) return;
  fail("distributed", "the ranks differ: rank 0 is at {}, but rank {} at {}", actions[0], other - actions.begin(),
       *other);
}

void fall_out_of_step() { is_out_of_step = true; }

}  // namespace spool::distributed
