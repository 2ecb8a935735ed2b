#pragma once

#include <memory>

#include "src/ir/reducer.h"
#include "src/ir/view.h"

// What the libraries for many processes give the core. Each is opened at its first use, and never unloaded.

namespace spool {

/// Collective operations on dense memory of one kind of device. All ranks call them in the same order. On a GPU they
/// are queued like kernels.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual void all_reduce(const View& values, Reducer reducer) = 0;
  virtual void broadcast(const View& values, int root) = 0;
  virtual void all_gather(const View& own, const View& all) = 0;

  /// Begins a sum in place, which goes on beside other work. Nothing may touch the values until `finish_sums`.
  virtual void start_sum(const View& values) = 0;
  virtual void advance_sums() = 0;
  virtual void finish_sums() = 0;
};

/// The processes of a job, and the collectives for the host's memory.
class Job : public Collectives {
 public:
  /// False once a program that started MPI itself has ended it.
  virtual bool is_open() const = 0;
  virtual void leave() = 0;
  virtual void abort(int status) = 0;

  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int ranks_on_own_cores = 1;  ///< How many may run on some core that this one may, itself included.
};

/// In libspool_mpi.so.
using JobFactory = Job*();
inline constexpr const char* kJobFactory = "spool_join_job_v1";

/// In libspool_nccl.so. `stream` is the back end's.
using GpuCollectivesFactory = Collectives*(Job& job, int device, void* stream);
inline constexpr const char* kGpuCollectivesFactory = "spool_make_gpu_collectives_v1";

}  // namespace spool
