#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <type_traits>

namespace spool {
namespace detail {

struct AnyField {
  template <class T>
  operator T() const;
};

template <class Aggregate, class... Fields>
constexpr int count_fields() {
  if constexpr (requires { Aggregate{Fields()..., AnyField()}; }) {
    return count_fields<Aggregate, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

/// Copies an object's fields, and not the padding between them, which may hold anything.
template <class T>
void copy_fields(const T& value, std::byte* to) {
  [[maybe_unused]] const auto copy = [&](const auto&... fields) {
    const auto* start = reinterpret_cast<const std::byte*>(&value);
    (copy_fields(fields, to + (reinterpret_cast<const std::byte*>(&fields) - start)), ...);
  };
  if constexpr (std::has_unique_object_representations_v<T> || std::is_floating_point_v<T>) {
    std::memcpy(to, static_cast<const void*>(&value), sizeof(T));
  } else if constexpr (count_fields<T>() == 2) {
    const auto& [first, second] = value;
    copy(first, second);
  } else if constexpr (count_fields<T>() == 3) {
    const auto& [first, second, third] = value;
    copy(first, second, third);
  } else {
    static_assert(std::is_aggregate_v<T> && count_fields<T>() == 4, "must have no padding, or at most four fields");
    const auto& [first, second, third, fourth] = value;
    copy(first, second, third, fourth);
  }
}

}  // namespace detail

/// An op's settings: any small, trivially copyable value, whose type the op's rules know.
class Attributes {
 public:
  Attributes() = default;

  /// From a copy of what `bytes` gave.
  static Attributes from_words(std::span<const std::int64_t> words) {
    Attributes attributes;
    std::memcpy(attributes.bytes_.data(), words.data(), words.size_bytes());
    attributes.word_count_ = words.size();
    return attributes;
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  Attributes(const T& value) : word_count_((sizeof(T) + 7) / 8) {
    static_assert(sizeof(T) <= sizeof(bytes_) && alignof(T) <= 8);
    detail::copy_fields(value, bytes_.data());
  }

  template <class T>
  const T& as() const {
    return *std::launder(reinterpret_cast<const T*>(bytes_.data()));
  }

  /// A whole number of 64-bit words. Equal bytes mean equal settings.
  std::span<const std::byte> bytes() const { return {bytes_.data(), word_count_ * sizeof(std::int64_t)}; }

 private:
  alignas(8) std::array<std::byte, 120> bytes_{};
  std::size_t word_count_ = 0;
};

}  // namespace spool
