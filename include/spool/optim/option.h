#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/optim/schedule.h"

#pragma GCC visibility push(default)
namespace spool::optim {

/// The value of an option that is not named.
template <class T>
struct Default {
  explicit Default(T value) : value(value) {}

  T value;
};

/// An optimizer's option. It is written and read as a `T`, and knows whether it was named, so that a group can inherit
/// the options that it leaves out.
template <class T>
class Option {
 public:
  Option(T value = {}) : value_(value) {}
  template <std::floating_point Real>
    requires std::integral<T>
  Option(Real value) = delete;
  template <class From>
  Option(Default<From> unnamed) : value_(unnamed.value), is_named_(false) {}

  operator T() const { return value_; }
  bool is_named() const { return is_named_; }

  Option& operator+=(T other) { return *this = value_ + other; }
  Option& operator-=(T other) { return *this = value_ - other; }
  Option& operator*=(T other) { return *this = value_ * other; }
  Option& operator/=(T other) { return *this = value_ / other; }

 private:
  T value_;
  bool is_named_ = true;
};

/// The same for a class, whose members it has.
template <class T>
  requires std::is_class_v<T>
class Option<T> : public T {
 public:
  Option(T value = {}) : T(std::move(value)) {}
  template <std::convertible_to<T> From>
  Option(From value) : T(std::move(value)) {}
  template <class From>
  Option(Default<From> unnamed) : T(unnamed.value), default_(std::make_shared<const T>(unnamed.value)) {}

  Option(double first, double second)
    requires std::same_as<T, std::array<double, 2>>
      : T{first, second} {}
  Option(std::function<double(std::int64_t)> rate_at, std::shared_ptr<std::vector<double>> memory)
    requires std::same_as<T, Schedule>
      : T(std::move(rate_at), std::move(memory)) {}

  /// A write that changes a member, as in `options.betas[0] = 0.8`, names it too.
  bool is_named() const {
    if constexpr (std::equality_comparable<T>) return !default_ || *default_ != static_cast<const T&>(*this);
    return !default_;
  }

 private:
  std::shared_ptr<const T> default_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
