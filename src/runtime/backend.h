#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "spool/device.h"
#include "src/base/error.h"
#include "src/ir/kernel.h"
#include "src/runtime/allocator.h"

namespace spool {

class Runner;

/// Runs kernels that differ from the one that it was prepared for only in their addresses and literals. It takes its
/// scratch memory from the runner, and serves one thread at a time.
using Executable = std::function<void(const ir::Kernel&, Runner&)>;

/// An executable from a function that takes the kernel as its own kind.
template <class Kind, class Function>
Executable executable(Function function) {
  return [function](const ir::Kernel& kernel, Runner& runner) mutable { function(*kernel.as<Kind>(), runner); };
}

/// How many times an executable will run, and so how much work it is worth.
enum class Runs : std::uint8_t { once, often };

/// What the code outside a back end needs to know about it.
struct Traits {
  /// Its memory is the host's, and a kernel is done when its call returns. Bad data therefore throws at the kernel.
  bool is_host = false;
  bool captures_graphs = false;       ///< A fixed sequence of kernels on fixed addresses is best launched by `capture`.
  bool has_costly_launches = false;   ///< Small kernels are worth gathering into batches.
  bool scatters_cheaply = false;      ///< Adding rows by their indices costs less than a matmul with as many rows.
  bool packs_weights = false;         ///< It gains from a PackCache.
  bool runs_rows = false;             ///< It runs `ir::Rows`.
  bool has_attention = false;         ///< It runs `ir::Attention`. Elsewhere, attention is made of other ops.
  bool attends_in_16_bits = false;    ///< That takes f16 and bf16 operands too.
  bool stacks_rnn_layers = false;     ///< `choose_rnn` may take several layers at once.
  bool runs_chains = false;           ///< It gains from `ir::Chain` and `ir::PooledProgram`.
  bool has_spare_arithmetic = false;  ///< A few more steps in a program cost less than another operand in memory.
  bool multiplies_integers = false;   ///< It runs `ir::IntegerMatmul`.
  bool clamps_convolutions = false;   ///< It honours a convolution's bounds.
};

/// One kernel of a sequence that is to be captured. Tasks on one stream run in order, and streams run side by side.
struct CapturedTask {
  static constexpr int kStreams = 4;

  std::function<void()> run;
  int stream = 0;
  std::vector<int> waits_for = {};  ///< Earlier tasks on other streams.
};

/// One device's memory and kernels. Work may be queued; errors in data then surface at the next `download` or
/// `synchronize`.
class Backend {
 public:
  explicit Backend(const Traits& traits) : traits(traits) {}
  virtual ~Backend() = default;

  /// The one entry for all kernels.
  virtual Executable prepare(const ir::Kernel& kernel, Runs runs) = 0;

  /// How to run a recurrent layer. Any algorithm but the stepwise one means an `ir::RnnLayer`.
  virtual ir::RnnAlgorithm choose_rnn(const ir::RnnSizes& sizes) { return {sizes}; }

  /// A function that does what the tasks would, as often as it is called. They have just been run, with the same
  /// arguments; this does not run them.
  virtual std::function<void()> capture(std::vector<CapturedTask> tasks) = 0;

  virtual std::string description() const = 0;
  /// Equal for processes that use the same GPU, whatever index each knows it by.
  virtual std::string hardware_id() const { return ""; }
  virtual Allocator& allocator() = 0;
  /// False if its kernels are known to be unable to use memory at this address.
  virtual bool can_reach(const void* /*address*/) const { return true; }
  virtual void upload(const void* host, void* device, std::size_t bytes) = 0;
  virtual void download(const void* device, void* host, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Waits for the queued work, and leaves its errors for `download` or `synchronize` to throw.
  virtual void wait() noexcept {}

  /// The queue that kernels go to, if there is one, for libraries that add work to it.
  virtual void* native_stream() { return nullptr; }

  const Traits traits;
};

/// The settings of the process, as a back end in another library sees them.
class Settings {
 public:
  virtual ~Settings() = default;
  virtual Tf32Mode tf32_mode() const = 0;
  virtual bool is_deterministic() const = 0;
};

/// What libspool_cuda.so exports under the name `kCudaFactory`. The back end is never destroyed. Throws if the device
/// is unusable, as it is if its results differ from those of `cpu`.
using CudaFactory = Backend*(int index, const Settings& settings, Backend& cpu);
inline constexpr const char* kCudaFactory = "spool_make_cuda_backend_v4";

/// Also in libspool_cuda.so: how many GPUs are visible. It starts none of them.
using CudaCounter = int();
inline constexpr const char* kCudaCounter = "spool_count_cuda_devices_v1";

/// While one lives, its thread's CPU kernels start no other threads. Defined by the CPU kernels.
class SingleThreaded {
 public:
  [[nodiscard]] SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
};

/// Defined by the CPU kernels.
Backend& cpu_backend(int index = 0);
inline constexpr int kLogicalCpus = 8;

}  // namespace spool
