#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "spool/tensor.h"
#include "src/base/error.h"

namespace spool {

/// A regular file that is being read. Nothing is allocated for more than it holds. Errors read
/// "op: path: cause".
class InputFile {
 public:
  InputFile(std::string_view op, std::filesystem::path path);

  std::uint64_t remaining() const { return size_ - position_; }

  std::uint64_t position() const { return position_; }

  void skip(std::uint64_t count);
  /// Goes to a position that counts from the start.
  void seek(std::uint64_t position);
  std::string read(std::uint64_t count);
  std::string read_rest() { return read(remaining()); }

  /// Row-major, in the machine's byte order.
  Tensor read_tensor(DType dtype, const Shape& shape);

  /// The bytes of such a tensor. Refuses negative sizes, and an overflow.
  std::uint64_t bytes_of(DType dtype, const Shape& shape) const;

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> cause, Arguments&&... arguments) const {
    fail(op_, "{}: {}", path_.string(), fmt::format(cause, std::forward<Arguments>(arguments)...));
  }

 private:
  void require(std::uint64_t count) const;
  void read_into(void* destination, std::uint64_t count);

  std::string_view op_;
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

}  // namespace spool
