#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "src/base/error.h"

namespace spool::cuda {

/// Owns a vendor's handle, which is a pointer, and destroys it with `kDestroy`.
template <class Raw, auto kDestroy>
class Handle {
 public:
  /// `create` is given the address to fill in, and checks the vendor's status.
  template <class Create>
  explicit Handle(Create create) {
    Raw raw = nullptr;
    create(&raw);
    owner_.reset(raw);
  }

  Raw get() const { return owner_.get(); }

 private:
  struct Deleter {
    void operator()(Raw raw) const { kDestroy(raw); }
  };

  std::unique_ptr<std::remove_pointer_t<Raw>, Deleter> owner_;
};

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  // Otherwise the next library to ask would be handed this error too.
  cudaGetLastError();
  fail("CUDA", "{}", cudaGetErrorString(status));
}

inline Stream make_stream() {
  return Stream([](cudaStream_t* stream) { check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking)); });
}

/// An event for ordering work, not for timing it.
inline Event make_event() {
  return Event([](cudaEvent_t* event) { check(cudaEventCreateWithFlags(event, cudaEventDisableTiming)); });
}

/// Whether the process has started to use a device. Only the driver can say so without starting it.
inline bool has_context(int index) {
  const auto driver_function = []<class Function>(const char* name, Function* function) {
    return cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function), CUDART_VERSION,
                                            cudaEnableDefault, nullptr) == cudaSuccess
               ? function
               : nullptr;
  };
  static const auto get_device = driver_function("cuDeviceGet", decltype(&cuDeviceGet){});
  static const auto get_state = driver_function("cuDevicePrimaryCtxGetState", decltype(&cuDevicePrimaryCtxGetState){});
  CUdevice device = 0;
  unsigned flags = 0;
  int is_active = 1;
  if (get_device != nullptr && get_state != nullptr && get_device(&device, index) == CUDA_SUCCESS)
    get_state(device, &flags, &is_active);
  return is_active != 0;
}

/// Makes a device the thread's current one while it lives. It stays so if the process has not used the previous one,
/// since going back would make a context there, which takes hundreds of megabytes.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    // Even for the same device: this is what gives a new thread its context.
    check(cudaSetDevice(device));
  }
  ~OnDevice() {
    if (previous_ != device_ && has_context(previous_)) cudaSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace spool::cuda
