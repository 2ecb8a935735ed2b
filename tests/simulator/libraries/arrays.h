#pragma once

#include <cblas.h>

#include <cstdint>
#include <span>
#include <vector>

#include "spool/dtype.h"

// The libraries' arithmetic is done on dense copies, in f64 for f64 and otherwise in f32.

namespace spool::simulator {

/// A strided array in a device's memory.
struct Array {
  const void* address;
  DType dtype;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides = {};  ///< Row-major if there are none.

  std::int64_t count() const;
};

/// The elements in row-major order; zeros for a null address.
template <class T>
std::vector<T> read(const Array& array, int device);

/// Does nothing for a null address.
template <class T>
void write(const std::vector<T>& values, const Array& array, int device);

/// Leaves garbage at both ends of a workspace, as the real library would somewhere in it.
void spoil(void* workspace, std::size_t bytes, int device);

/// Keeps ten bits of mantissa, as a tensor core does with an f32 factor.
void round_to_tf32(std::span<float> values);
inline void round_to_tf32(std::span<double> /*values*/) {}

/// What a defective part does to its results.
template <class T>
void corrupt(std::vector<T>& values) {
  for (std::size_t index = 0; index < values.size(); index += 3) values[index] = -values[index];
}

/// A dense matrix, or the transpose of one.
template <class T>
struct Factor {
  const T* data;
  std::int64_t leading;
  bool is_transposed = false;
};

/// Adds `a [rows, depth] · b [depth, columns]` to a row-major matrix.
template <class T>
void add_matmul(std::int64_t rows, std::int64_t columns, std::int64_t depth, Factor<T> a, Factor<T> b, T* out,
                std::int64_t out_leading) {
  const auto order = [](const Factor<T>& factor) { return factor.is_transposed ? CblasTrans : CblasNoTrans; };
  const auto call = [&](auto gemm) {
    gemm(CblasRowMajor, order(a), order(b), rows, columns, depth, 1, a.data, a.leading, b.data, b.leading, 1, out,
         out_leading);
  };
  if constexpr (sizeof(T) == sizeof(float)) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

/// Calls `body(T())` with the type that a dtype is computed in.
template <class Body>
void with_arithmetic(DType dtype, Body body) {
  dtype == DType::f64 ? body(double{}) : body(float{});
}

}  // namespace spool::simulator
