#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
namespace spool {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }

/// The size of one element in bytes.
constexpr int size_of(DType dtype) {
  using enum DType;
  if (dtype == i64 || dtype == f64) return 8;
  if (dtype == i32 || dtype == f32) return 4;
  return dtype == i16 || dtype == f16 || dtype == bf16 ? 2 : 1;
}

/// The dtype of `a + b` for tensors of these dtypes, by PyTorch's rules.
DType promote_types(DType a, DType b);

std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// A C++ type that has a dtype: bool, uint8_t, a signed integer, float or double.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::signed_integral<T> ||
                  std::same_as<T, float> || std::same_as<T, double>;

template <Element T>
constexpr DType dtype_of() {
  using enum DType;
  if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (std::unsigned_integral<T>) {
    return std::same_as<T, bool> ? boolean : u8;
  } else if constexpr (sizeof(T) > 2) {
    return sizeof(T) == 4 ? i32 : i64;
  } else {
    return sizeof(T) == 1 ? i8 : i16;
  }
}

/// A C++ number of any type, which remembers whether it was a bool, an integer or a real.
class Number {
 public:
  constexpr Number() = default;

  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Number(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::integral<T>) {
      integer_ = static_cast<std::int64_t>(value);
      dtype_ = std::same_as<T, bool> ? DType::boolean : DType::i64;
    }
  }

  /// The dtype of a tensor made from this number: boolean, i64 or f32.
  constexpr DType dtype() const { return dtype_; }

  template <Element T>
  constexpr T as() const {
    return is_floating(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

  /// Whether both are of one kind, and have the same bits.
  constexpr bool is_identical(const Number& other) const {
    return std::bit_cast<std::int64_t>(real_) == std::bit_cast<std::int64_t>(other.real_) &&
           integer_ == other.integer_ && dtype_ == other.dtype_;
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::f32;
};

}  // namespace spool
#pragma GCC visibility pop
