#pragma once

#include <cstddef>
#include <utility>

#include "src/ir/kernel.h"

namespace spool {

/// Where an op's kernel rule sends its kernels. Eager code runs each at once, and `compile` collects them.
class KernelSink {
 public:
  virtual ~KernelSink() = default;

  virtual void emit(ir::Kernel&& kernel) = 0;

  /// Memory on the kernels' device, which lasts until the op or the kernel that asked for it is done.
  virtual std::byte* allocate(std::size_t bytes) = 0;

  /// Such memory as a dense view: row-major, or in the memory order given.
  View scratch(DType dtype, const Shape& shape) { return scratch(dtype, shape, all_axes(shape.size())); }
  View scratch(DType dtype, const Shape& shape, const Axes& order) {
    return {allocate(shape.numel() * size_of(dtype)), dtype, shape, dense_strides(shape, order)};
  }

  // Short forms for pointwise kernels.
  void map(const Program& program, Views operands) { emit(ir::Pointwise::map(program, std::move(operands))); }
  void copy(const View& source, const View& destination) { emit(ir::Pointwise::copy(source, destination)); }
  void fill(const View& destination, Number value) { copy(View::of(value), destination); }
};

}  // namespace spool
