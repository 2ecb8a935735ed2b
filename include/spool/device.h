#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace spool {

/// Where a tensor lives and its ops run. Naming a device costs nothing; its first use throws if it is unusable.
class Device {
 public:
  enum class Kind : std::uint8_t { cpu, cuda };

  /// The CPU.
  constexpr Device() = default;
  /// Indices from 1 to 7 are further logical CPUs, each with memory of its own, on which placement can be tried without
  /// a GPU.
  static constexpr Device cpu(int index = 0) { return {Kind::cpu, index}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  /// CUDA if it is usable, else the CPU. If a GPU is present but unusable, says why on standard error, once.
  /// Under mpirun or srun, the processes on a machine take its GPUs in turn.
  static Device best();

  /// Reads "auto" (the best device), "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view name);

  constexpr Kind kind() const { return static_cast<Kind>(kind_); }
  constexpr int index() const { return index_; }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr Device(Kind kind, int index) : kind_(static_cast<int>(kind)), index_(index) {}

  int kind_ = 0;  ///< A Kind; this wide, so that there is no padding.
  int index_ = 0;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& stream, Device device);

/// Whether tensors can be made on the device.
bool is_available(Device device);

/// The hardware and libraries behind the device, or the reason why it is unusable.
std::string describe(Device device);

/// Waits for the device's queued work, and throws any error that the work met.
void synchronize(Device device);

struct MemoryStats {
  std::size_t used_bytes = 0;           ///< Held by tensors now.
  std::size_t peak_bytes = 0;           ///< The most that `used_bytes` has been.
  std::size_t reserved_bytes = 0;       ///< Taken from the system: used, or cached for reuse.
  std::int64_t system_allocations = 0;  ///< How often the system was asked for memory.
};

MemoryStats memory_stats(Device device);

/// Makes `peak_bytes` start again from what is in use now.
void reset_peak_memory_stats(Device device);

/// Gives the device's cached, unused memory back to the system.
void empty_cache(Device device);

/// The number of threads that CPU ops use. It starts as `OMP_NUM_THREADS` or the number of usable cores, and no higher
/// than OpenMP's limits and the CPU quota of the process's control groups.
int get_num_threads();
void set_num_threads(int count);

/// Which f32 ops on CUDA may round their inputs to TF32, which has 10 bits of mantissa. The CPU always computes in true
/// float32.
enum class Tf32Mode : std::uint8_t {
  none,
  convolutions_and_rnns,  ///< The default, as in PyTorch.
  all,                    ///< Also `matmul`, `linear` and attention.
};

Tf32Mode tf32_mode();
void set_tf32_mode(Tf32Mode mode);

/// Whether the mode is not `none`.
bool allow_tf32();
/// Sets the mode to `all` or to `none`.
void set_allow_tf32(bool allow);

/// Whether CUDA gives the same bits at every run, on one kind of GPU with the same libraries. It then neither times
/// kernels to choose among them nor adds atomically, which costs speed. Off by default. The CPU always repeats.
bool is_deterministic();
void set_deterministic(bool deterministic);

}  // namespace spool
#pragma GCC visibility pop
