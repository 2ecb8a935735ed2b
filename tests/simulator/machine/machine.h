#pragma once

#include <cuda_runtime_api.h>

#include <exception>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "tests/simulator/counts.h"
#include "tests/simulator/kernels/stop.h"
#include "tests/simulator/options.h"

// The state that all parts of the simulator share, and the frame of every entry point.

/// Gives a function the place of NVIDIA's of that name.
#define SPOOL_ENTRY extern "C" [[gnu::visibility("default")]]

namespace spool::simulator {

/// One mutex guards all of the simulator's state, and work runs under it.
struct Machine {
  Options options;
  std::recursive_mutex mutex;
  Counts counts;
  std::set<int> contexts;            ///< The devices that have one.
  std::set<std::string_view> calls;  ///< The entry points that were reached.
  std::set<std::string> kernels;     ///< The kinds of kernels that were launched.
};

/// Never destroyed, since programs free their memory until the very end.
Machine& machine();

inline const Chip& chip() { return machine().options.chip(); }
inline bool has_defect(std::string_view part) { return machine().options.defect == part; }

/// The thread's device, on which this makes a context.
int current_device();

/// An error status on its way out of an entry point.
template <class Status>
struct Refusal : std::exception {
  explicit Refusal(Status status) : status(status) {}
  Status status;
};

template <class Status>
void require(bool condition, Status otherwise) {
  if (!condition) throw Refusal(otherwise);
}

/// Runs an entry point's body. A library reports a refusal by the runtime as `runtime_failed`.
template <class Status, class Body>
Status enter(std::string_view name, Status runtime_failed, Body body) {
  const std::scoped_lock lock(machine().mutex);
  machine().calls.insert(name);
  try {
    try {
      body();
      return Status{};
    } catch (const Refusal<Status>& refusal) {
      return refusal.status;
    }
  } catch (const Refusal<cudaError_t>&) {
    return runtime_failed;
  }
}

/// What cudaGetLastError gives next.
inline thread_local cudaError_t last_error = cudaSuccess;

template <class Body>
cudaError_t enter_runtime(std::string_view name, Body body) {
  const cudaError_t status = enter(name, cudaErrorUnknown, body);
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

/// A function of one of NVIDIA's own libraries.
void* real_function(const char* library, const char* name);

#define SPOOL_REAL(library, name)                                                             \
  ([] {                                                                                       \
    static const auto kFunction =                                                             \
        reinterpret_cast<decltype(&(name))>(spool::simulator::real_function(library, #name)); \
    return kFunction;                                                                         \
  }())

}  // namespace spool::simulator
