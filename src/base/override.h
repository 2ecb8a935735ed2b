#pragma once

#include <type_traits>
#include <utility>

namespace spool {

/// Gives a variable another value while it lives.
template <class T>
class Override {
 public:
  [[nodiscard]] Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ~Override() { variable_ = std::move(previous_); }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  T& variable_;
  T previous_;
};

}  // namespace spool
