#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "spool/data/loader.h"
#include "spool/io.h"
#include "spool/optim/loss_scaler.h"

// Training on the processes that `mpirun` started. Without `mpirun`, a program is a group of one, and needs no MPI.
//
// Every rank must make the same calls in the same order, from one thread at a time. If they do not, or one has ended,
// the others get an error. A rank that exits with a failure ends the whole job.

#pragma GCC visibility push(default)
namespace spool::distributed {

/// The first call of any function here joins the job, and divides the CPU's threads among the ranks that share cores.
int rank();
int size();
int local_rank();  ///< Among the ranks on this machine.

/// This rank's GPU if it is usable, and else the CPU. The ranks on a machine take its GPUs in turn.
Device device();

enum class ReduceOp : std::uint8_t { sum, mean, max, min };

// Tensors must have one shape and dtype on all ranks. These pass no gradient.

Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum);
Tensor all_gather(const Tensor& x);             ///< Every rank's, stacked along a new first axis.
void broadcast(const Tensor& x, int root = 0);  ///< Overwrites `x` with the root's.
void barrier();

/// A metric over all ranks: the sum of their totals over the sum of their counts.
double mean(double total, double count = 1);

/// For a loader's options. Each rank then gets its part of every batch, and all shuffle alike.
data::Shard shard();

/// Calls `action` on rank 0 alone. The others wait for it, and if it throws, so do they.
void on_first_rank(const std::function<void()>& action);

/// Writes rank 0's parts, once. Any number of ranks can resume from that with `load_checkpoint`.
template <class... Parts>
void save_checkpoint(const std::filesystem::path& path, const Parts&... parts) {
  const std::vector<StateDict> states{detail::state_of(parts)...};
  on_first_rank([&] { detail::save_checkpoint(path, states); });
}

struct DataParallelOptions {
  std::size_t bucket_bytes = std::size_t{8} << 20;  ///< Gradients are sent in buckets of about this size.
  std::optional<DType> dtype = std::nullopt;        ///< bf16 halves what is sent, and rounds the gradients.
};

/// Makes an optimizer step on the gradients of all ranks. The model and the optimizer must outlive it.
class DataParallel {
 public:
  /// Gives every rank the parameters and buffers of rank 0. Throws on all of them if their models differ.
  DataParallel(nn::Module& model, optim::Optimizer& optimizer, const DataParallelOptions& options = {});
  DataParallel(DataParallel&& other) noexcept;
  ~DataParallel();

  /// In place of the optimizer's `step(backward(loss))`, also inside `compile`. Buckets are summed over the ranks while
  /// backward goes on. `share` is the weight of this rank's loss, which is the loader's `share()`; by default they are
  /// equal. A gradient that only some ranks have counts as zeros on the others.
  void step(Backward pairs, std::optional<double> share = std::nullopt);

  /// The same in place of the scaler's `step`. If a gradient overflows on any rank, they all skip the update.
  void step(optim::LossScaler& scaler, const Tensor& loss, std::optional<double> share = std::nullopt);

  /// Sets the floating-point buffers, such as running statistics, to their mean over the ranks. Call it before
  /// evaluating.
  void average_buffers();

 private:
  struct Buckets;

  std::vector<ParamGrad> sum_over_ranks(Backward pairs, std::optional<double> share);

  nn::Module& model_;
  optim::Optimizer& optimizer_;
  DataParallelOptions options_;
  std::unique_ptr<Buckets> buckets_;
};

}  // namespace spool::distributed
#pragma GCC visibility pop
