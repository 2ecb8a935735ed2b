#include "src/core/pending_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "src/core/error.h"

namespace spool {

PendingFile::PendingFile(std::string_view op, std::filesystem::path path)
    : op_(op),
      path_(std::move(path)),
      temporary_(fmt::format("{}.{:08x}.partial", path_.string(), std::random_device()())) {
  // Renaming would replace a device or a pipe instead of writing to it.
  std::error_code missing;
  if (std::filesystem::is_other(path_, missing)) fail(op_, "cannot write {}: it is not a regular file", path_.string());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(descriptor_ >= 0);
}

PendingFile::~PendingFile() {
  close(descriptor_);
  unlink(temporary_.c_str());
}

void PendingFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    check(written >= 0);
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void PendingFile::commit() {
  check(fsync(descriptor_) == 0);
  check(std::rename(temporary_.c_str(), path_.c_str()) == 0);
}

void PendingFile::check(bool succeeded) const {
  if (!succeeded) fail(op_, "cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace spool
