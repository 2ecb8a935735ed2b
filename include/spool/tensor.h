#pragma once

#include <cstdint>
#include <iosfwd>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/device.h"
#include "spool/dtype.h"
#include "spool/error.h"
#include "spool/shape.h"

#pragma GCC visibility push(default)
namespace spool {

class Operand;
struct TensorImpl;

/// As the end of a slice: up to the end of the axis.
inline constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

/// A cheap handle to a strided array and to the history that produced it. Copying a handle shares the data.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none". Using it throws.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  // Assigning rebinds a handle. `x[0] = y` would so do nothing, and does not compile; write `x[0].copy_(y)`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both handles refer to the same tensor. `==` compares elements.
  bool is(const Tensor& other) const { return impl_ == other.impl_; }

  const Shape& shape() const;
  const Strides& strides() const;
  /// The size along an axis. Here and everywhere, negative axes count from the end.
  std::int64_t size(int axis) const;
  int dim() const { return shape().size(); }
  std::int64_t numel() const { return shape().numel(); }
  DType dtype() const;
  Device device() const;
  /// Whether the elements lie in memory in row-major order without gaps.
  bool is_contiguous() const;
  /// Whether this is a parameter, or was computed from one while gradients were being recorded.
  bool requires_grad() const;

  /// The only element, converted to T. Waits for the device.
  template <Element T>
  T item() const {
    T value{};
    read(&value, dtype_of<T>(), 1);
    return value;
  }

  /// All elements in row-major order, converted to T. Waits for the device.
  template <Element T>
  std::vector<T> to_vector() const {
    // std::vector<bool> is not an array of bools.
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values(numel());
    read(values.data(), dtype_of<T>(), numel());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The address of the first element, in the device's memory; `strides()` lead to the others. T must be the dtype's
  /// type. Waits for the device. From then on, `compile` makes each write to the tensor at once.
  template <Element T>
  const T* data() const {
    return static_cast<const T*>(address(dtype_of<T>(), false));
  }

  /// The same for writing. For the tape this counts as one write in place, so ask again once an op has saved the tensor
  /// for backward. Since it may change at any time from then on, `compile` runs its ops at once and keeps nothing that
  /// comes from it; to fill a weight, `copy_` from a `from_blob` tensor instead.
  template <Element T>
  T* mutable_data() const {
    return static_cast<T*>(address(dtype_of<T>(), true));
  }

  // Copies. All but `clone` return this tensor itself if there is nothing to change.

  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor contiguous() const;
  Tensor clone() const;

  /// A copy of the windows of `size` elements that start at every `step`th position of an axis. That axis then counts
  /// the windows, and a new last one runs through each. Throws if no window fits.
  Tensor unfold(int axis, std::int64_t size, std::int64_t step) const;

  // Views, which share this tensor's memory.

  /// The same elements in another shape; one size may be -1. Copies only if strides cannot express the result.
  Tensor reshape(const Shape& shape) const;
  /// Merges the axes from `first` to `last` into one, as `reshape` would.
  Tensor flatten(int first = 0, int last = -1) const;
  Tensor permute(const Axes& order) const;
  Tensor transpose(int first, int second) const;
  /// Repeats axes of size 1, and adds leading axes, without copying. A size of -1 keeps the axis as it is.
  Tensor expand(const Shape& shape) const;
  /// Removes an axis, which must have size 1.
  Tensor squeeze(int axis) const;
  Tensor unsqueeze(int axis) const;
  /// Python's `start:end:step` along an axis. The step must be positive.
  Tensor slice(int axis, std::int64_t start, std::int64_t end = kEnd, std::int64_t step = 1) const;
  /// One position along an axis, which is removed.
  Tensor select(int axis, std::int64_t index) const;
  Tensor operator[](std::int64_t index) const { return select(0, index); }

  // Writes in place; the other operand is broadcast. Writing to a parameter, or a view of one, sets its value and is
  // not recorded; through a view, it throws if its values are computed from another parameter. Any other write that
  // involves a tensor with history is recorded, also through a view.

  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(Number value) const;
  const Tensor& operator+=(const Operand& other) const;
  const Tensor& operator-=(const Operand& other) const;
  const Tensor& operator*=(const Operand& other) const;
  const Tensor& operator/=(const Operand& other) const;

  // For Spool's own use.

  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<TensorImpl>& handle() const { return impl_; }
  TensorImpl& impl() const {
    if (!impl_) throw_undefined();
    return *impl_;
  }

 private:
  [[noreturn]] static void throw_undefined();
  void read(void* destination, DType dtype, std::int64_t count) const;
  void* address(DType dtype, bool writes) const;

  std::shared_ptr<TensorImpl> impl_;
};

/// An argument that may be a tensor or a plain number. A number takes the other operand's device and, unless it is of
/// a wider kind (a real beside integers), its dtype.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(Number number);
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : Operand(Number(number)) {}

  /// For Spool's own use.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// Prints the elements, eliding the middle of large tensors, then the shape, dtype and device.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace spool
#pragma GCC visibility pop
