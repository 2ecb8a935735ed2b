#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "spool/device.h"
#include "spool/dtype.h"
#include "spool/error.h"
#include "spool/shape.h"

namespace spool {

/// Lets fmt print a type that has a `to_string`.
template <class T>
struct ToStringFormatter : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

/// Throws an Error that reads "op: message".
template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, fmt::format_string<Arguments...> message,
                                                 Arguments&&... arguments) {
  throw Error(std::string(op) + ": " + fmt::format(message, std::forward<Arguments>(arguments)...));
}

[[noreturn, gnu::cold]] inline void fail_for_memory(std::string_view device, std::size_t bytes, std::size_t in_use) {
  throw OutOfMemory(fmt::format("{}: out of memory: {} bytes were asked for, with {} in use", device, bytes, in_use));
}

}  // namespace spool

template <>
struct fmt::formatter<spool::Shape> : spool::ToStringFormatter<spool::Shape> {};
template <>
struct fmt::formatter<spool::Axes> : spool::ToStringFormatter<spool::Axes> {};
template <>
struct fmt::formatter<spool::DType> : spool::ToStringFormatter<spool::DType> {};
template <>
struct fmt::formatter<spool::Device> : spool::ToStringFormatter<spool::Device> {};
