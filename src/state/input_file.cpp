#include "src/state/input_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "src/tensor/tensor_impl.h"

namespace spool {

InputFile::InputFile(std::string_view op, std::filesystem::path path) : op_(op), path_(std::move(path)) {
  std::error_code error;
  size_ = std::filesystem::file_size(path_, error);
  if (error) refuse("{}", error == std::errc::not_supported ? "it is not a regular file" : error.message());
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_) refuse("{}", std::generic_category().message(errno));
}

void InputFile::skip(std::uint64_t count) {
  require(count);
  position_ += count;
  if (fseeko(file_.get(), static_cast<off_t>(position_), SEEK_SET) != 0)
    refuse("{}", std::generic_category().message(errno));
}

void InputFile::seek(std::uint64_t position) {
  position_ = 0;
  skip(position);
}

std::string InputFile::read(std::uint64_t count) {
  require(count);
  std::string bytes(count, '\0');
  read_into(bytes.data(), count);
  return bytes;
}

Tensor InputFile::read_tensor(DType dtype, const Shape& shape) {
  const std::uint64_t count = bytes_of(dtype, shape);
  require(count);
  Tensor result = blank(op_, shape, dtype, Device::cpu());
  auto* data = view_of(result).as<std::uint8_t>();
  read_into(data, count);
  if (dtype == DType::boolean) std::transform(data, data + count, data, [](std::uint8_t byte) { return byte != 0; });
  return result;
}

std::uint64_t InputFile::bytes_of(DType dtype, const Shape& shape) const {
  try {
    return blank("a tensor", shape, dtype, Device::cpu()).impl().storage->bytes;
  } catch (const Error& error) {
    refuse("{}", error.what());
  }
}

void InputFile::require(std::uint64_t count) const {
  if (count > remaining()) refuse("the file is cut short: {} more bytes are needed, and it has {}", count, remaining());
}

void InputFile::read_into(void* destination, std::uint64_t count) {
  if (count > 0 && std::fread(destination, 1, count, file_.get()) != count) {
    refuse("{}",
           std::ferror(file_.get()) != 0 ? std::generic_category().message(errno) : "it shrank while it was read");
  }
  position_ += count;
}

}  // namespace spool
