#include <fmt/format.h>

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "spool/tensor.h"
#include "src/tensor/tensor_impl.h"

namespace spool {
namespace {

constexpr int64_t kMostElementsInFull = 1000;
constexpr int64_t kEdge = 3;

class Printer {
 public:
  explicit Printer(const Tensor& tensor) : shape_(tensor.shape()), elide_(tensor.numel() > kMostElementsInFull) {
    collect(tensor);
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
  }

  void print(std::ostream& stream, int axis = 0) {
    if (axis == shape_.size()) {
      stream << fmt::format("{:>{}}", elements_[next_++], width_);
      return;
    }
    const int inner_axes = shape_.size() - axis - 1;
    const std::string separator = inner_axes == 0 ? ", " : fmt::format(",{:\n<{}}{:{}}", "", inner_axes, "", axis + 1);
    stream << '[';
    for (const int64_t index : shown(shape_[axis])) {
      if (index > 0) stream << separator;
      if (is_elided(shape_[axis]) && index == shape_[axis] - kEdge) stream << "..." << separator;
      print(stream, axis + 1);
    }
    stream << ']';
  }

 private:
  bool is_elided(int64_t size) const { return elide_ && size > 2 * kEdge; }

  std::vector<int64_t> shown(int64_t size) const {
    std::vector<int64_t> indices;
    for (int64_t index = 0; index < size; ++index) {
      if (index == kEdge && is_elided(size)) index = size - kEdge;
      indices.push_back(index);
    }
    return indices;
  }

  // Reads only the elements that will be shown.
  void collect(const Tensor& part) {
    if (part.dim() == 0 || (part.dim() == 1 && !is_elided(part.size(0)))) {
      append_all(part);
      return;
    }
    Shape shape = part.shape();
    Strides strides = part.strides();
    shape.erase(0);
    strides.erase(0);
    for (const int64_t index : shown(part.size(0))) collect(alias(part, shape, strides, index * part.strides()[0]));
  }

  void append_all(const Tensor& part) {
    if (is_floating(part.dtype())) {
      for (const double value : part.to_vector<double>()) elements_.push_back(fmt::format("{:.6g}", value));
    } else if (part.dtype() == DType::boolean) {
      for (const bool value : part.to_vector<bool>()) elements_.emplace_back(value ? "true" : "false");
    } else {
      for (const int64_t value : part.to_vector<int64_t>()) elements_.push_back(fmt::to_string(value));
    }
  }

  Shape shape_;
  bool elide_;
  std::vector<std::string> elements_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  if (!tensor.defined()) return stream << "undefined";
  if (tensor.numel() == 0) {
    stream << "[]";
  } else {
    Printer(tensor).print(stream);
  }
  return stream << " (" << tensor.dtype() << ' ' << tensor.shape() << " on " << tensor.device() << ')';
}

}  // namespace spool
