#pragma once

#include <cudnn_graph.h>

#include "spool/dtype.h"
#include "tests/simulator/machine/stream.h"

#define SPOOL_CUDNN(name) SPOOL_REAL(CUDNN_LIBRARY, name)

/// The real library never sees one of these.
struct cudnnContext {  // NOLINT(readability-identifier-naming)
  int device;
  cudaStream_t stream = nullptr;

  // Where it last captured work.
  std::weak_ptr<spool::simulator::Capture> capture = {};
  cudaStream_t captured_stream = nullptr;
};

namespace spool::simulator {

/// cuDNN calls its own exported functions, and those calls must go straight to it.
inline thread_local bool is_inside_cudnn = false;

template <class Body>
cudnnStatus_t enter_cudnn(std::string_view name, Body body) {
  is_inside_cudnn = true;
  const cudnnStatus_t status = enter(name, CUDNN_STATUS_EXECUTION_FAILED_CUDART, body);
  is_inside_cudnn = false;
  return status;
}

inline void check(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, status); }

DType dtype_of(cudnnDataType_t type);

/// Queues work on a handle's stream.
void launch(cudnnHandle_t handle, Work work);

}  // namespace spool::simulator
