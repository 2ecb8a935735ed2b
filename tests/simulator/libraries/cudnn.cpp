#include "tests/simulator/libraries/cudnn.h"

namespace spool::simulator {

DType dtype_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_DOUBLE) return DType::f64;
  if (type == CUDNN_DATA_FLOAT) return DType::f32;
  if (type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16) stop("only cuDNN's floating-point types are simulated");
  return type == CUDNN_DATA_HALF ? DType::f16 : DType::bf16;
}

void launch(cudnnHandle_t handle, Work work) {
  require(handle->device == current_device(), CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
  Stream& stream = stream_of(handle->stream);
  // A handle has streams and events of its own, which two branches of a graph would use at once.
  if (stream.capture && stream.capture == handle->capture.lock() && &stream != handle->captured_stream)
    stop("one cuDNN handle serves two streams of a capture");
  handle->capture = stream.capture;
  handle->captured_stream = &stream;
  launch(stream, std::move(work));
}

SPOOL_ENTRY cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return enter_cudnn(__func__, [&] {
    // The real one allocates, and waits for the device.
    for (const Stream* stream : all_streams()) {
      if (stream->capture && stream->capture->thread == std::this_thread::get_id()) forbid_during(stream->capture);
    }
    // cuDNN then finds it by its name.
    real_function(DRIVER_LIBRARY, "cuLibraryLoadData");
    *handle = new cudnnContext{current_device()};
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return enter_cudnn(__func__, [&] { delete handle; });
}

SPOOL_ENTRY cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return enter_cudnn(__func__, [&] {
    require(stream_of(stream).device == handle->device, CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
    handle->stream = stream;
  });
}

}  // namespace spool::simulator
