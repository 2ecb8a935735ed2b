#pragma once

#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <type_traits>

#include "src/ir/view.h"

namespace spool {

/// The bytes that identify an entry of a cache.
class CacheKey {
 public:
  template <class... Parts>
  explicit CacheKey(const Parts&... parts) {
    bytes_.reserve(256);
    (add(parts), ...);
  }

  template <class T>
    requires std::has_unique_object_representations_v<T>
  void add(const T& part) {
    bytes_.append(reinterpret_cast<const char*>(&part), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }

  void add(double part) { add(std::bit_cast<int64_t>(part)); }

  /// Adds a view's layout, not its address.
  void add(const View& view) {
    add(view.dtype);
    add(view.shape.size());
    for (int axis = 0; axis < view.shape.size(); ++axis) add(std::array{view.shape[axis], view.strides[axis]});
  }

  void add_text(std::string_view text) { bytes_ += text; }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace spool
