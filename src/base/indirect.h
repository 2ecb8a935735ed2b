#pragma once

#include <memory>
#include <utility>

namespace spool {

/// A value on the heap, which is copied along with this.
template <class T>
class Indirect {
 public:
  Indirect(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Indirect(const Indirect& other) : Indirect(*other) {}
  Indirect(Indirect&&) noexcept = default;
  Indirect& operator=(Indirect other) noexcept {
    value_ = std::move(other.value_);
    return *this;
  }
  ~Indirect() = default;

  T& operator*() const { return *value_; }

 private:
  std::unique_ptr<T> value_;
};

}  // namespace spool
