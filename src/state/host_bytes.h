#pragma once

#include <string_view>

#include "spool/grad_mode.h"
#include "src/dispatch/host_access.h"

namespace spool {

inline std::size_t bytes_of(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }

/// The elements of a tensor in row-major order, on the host.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor)
      : dense_(detach(tensor).to(Device::cpu()).contiguous()),
        bytes_(settled_view(dense_).as<char>(), bytes_of(dense_)) {}

  std::string_view view() const { return bytes_; }

 private:
  Tensor dense_;
  std::string_view bytes_;
};

}  // namespace spool
