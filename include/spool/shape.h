#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace spool {

/// The most axes that a tensor can have.
inline constexpr int kMaxRank = 8;

/// Up to `kMaxRank` integers, one per axis, held in place. Growing past that throws.
class IntList {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  IntList() = default;
  IntList(std::initializer_list<std::int64_t> values) : IntList(std::span(values.begin(), values.size())) {}
  explicit IntList(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  template <std::integral Integer>
  IntList(const std::vector<Integer>& values) {
    for (const Integer value : values) push_back(static_cast<std::int64_t>(value));
  }
  template <std::integral Integer, std::size_t kCount>
  IntList(const std::array<Integer, kCount>& values) {
    for (const Integer value : values) push_back(static_cast<std::int64_t>(value));
  }

  int size() const { return static_cast<int>(size_); }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int index) const { return values_[index]; }
  std::int64_t& operator[](int index) { return values_[index]; }
  std::int64_t back() const { return values_[size_ - 1]; }
  std::int64_t& back() { return values_[size_ - 1]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw_too_many_axes();
    values_[size_++] = value;
  }
  void insert(int index, std::int64_t value);
  void erase(int index);

  friend bool operator==(const IntList& a, const IntList& b) {
    if (a.size_ != b.size_) return false;
    for (int index = 0; index < a.size_; ++index) {
      if (a[index] != b[index]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void throw_too_many_axes();

  std::array<std::int64_t, kMaxRank> values_{};
  std::int64_t size_ = 0;  ///< This wide, so that there is no padding.
};

/// A tensor's size along each axis.
class Shape : public IntList {
 public:
  using IntList::IntList;

  /// The product of the sizes; 1 for a shape without axes.
  std::int64_t numel() const {
    std::int64_t product = 1;
    for (const std::int64_t size : *this) product *= size;
    return product;
  }
};

/// The distance in elements between neighbours along each axis.
class Strides : public IntList {
 public:
  using IntList::IntList;
};

/// A list of axes. Negative ones count from the end.
class Axes : public IntList {
 public:
  using IntList::IntList;
  Axes() = default;
  Axes(int axis) { push_back(axis); }
};

/// Formats as `[2, 3]`.
std::string to_string(const IntList& list);
std::ostream& operator<<(std::ostream& stream, const IntList& list);

}  // namespace spool
#pragma GCC visibility pop
