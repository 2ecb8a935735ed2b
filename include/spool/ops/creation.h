#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

struct TensorOptions {
  std::optional<DType> dtype = std::nullopt;  ///< By default f32, or what the values given suggest.
  Device device = Device::cpu();
};

/// Copies `count` elements of type `dtype` from host memory. Throws if `shape` has another number of elements.
Tensor from_host(const void* data, DType dtype, std::int64_t count, const Shape& shape,
                 const TensorOptions& options = {});

/// A tensor with a copy of the values, in row-major order.
template <Element T>
Tensor tensor(const std::vector<T>& values, const Shape& shape, const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), DType::boolean, std::ssize(bytes), shape, options);
  } else {
    return from_host(values.data(), dtype_of<T>(), std::ssize(values), shape, options);
  }
}

template <Element T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape, const TensorOptions& options = {}) {
  return from_host(values.begin(), dtype_of<T>(), std::ssize(values), shape, options);
}

/// A tensor of one axis.
template <Element T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {std::ssize(values)});
}

template <Element T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(values, {std::ssize(values)});
}

/// A tensor filled with a value: f32 for a real, i64 for an integer, unless the options say otherwise.
Tensor full(const Shape& shape, Number value, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});

/// As above, with the shape, dtype, device and memory order of another tensor.
Tensor full_like(const Tensor& other, Number value);
Tensor zeros_like(const Tensor& other);
Tensor ones_like(const Tensor& other);

/// 0, 1, ..., end - 1; i64 by default.
Tensor arange(std::int64_t end, const TensorOptions& options = {});

/// `start`, `start + step`, ... up to before `end`: i64 if all three are integers, else f32.
Tensor arange(Number start, Number end, Number step, const TensorOptions& options = {});
inline Tensor arange(Number start, Number end, const TensorOptions& options = {}) {
  return arange(start, end, 1, options);
}

/// `count` evenly spaced values, from `start` to `end` inclusive.
Tensor linspace(double start, double end, std::int64_t count, const TensorOptions& options = {});

/// The identity matrix.
Tensor eye(std::int64_t size, const TensorOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
