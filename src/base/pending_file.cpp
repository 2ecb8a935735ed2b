#include "src/base/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>

#include "src/base/error.h"

namespace spool {
namespace {

namespace fs = std::filesystem;

/// Where a chain of symbolic links ends, whether or not a file is there yet.
fs::path follow_links(std::string_view op, const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path target = path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  fail(op, "cannot write {}: {}", path.string(), std::generic_category().message(ELOOP));
}

fs::path temporary_beside(const fs::path& target) {
  const std::string ending = fmt::format(".{:08x}.partial", std::random_device()());
  return target.parent_path() / (target.filename().string().substr(0, NAME_MAX - ending.size()) + ending);
}

/// Gives an open file the owner, the group, the access list and the mode of another, as far as this user may and the
/// file system has them.
void copy_permissions(const fs::path& from, const struct stat& status, int descriptor) {
  if (fchown(descriptor, status.st_uid, status.st_gid) != 0) std::ignore = fchown(descriptor, -1, status.st_gid);
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t length = getxattr(from.c_str(), kAccessList, list.data(), list.size());
  length > 0 ? fsetxattr(descriptor, kAccessList, list.data(), length, 0) : fremovexattr(descriptor, kAccessList);
  fchmod(descriptor, status.st_mode & ALLPERMS);
}

}  // namespace

PendingFile::PendingFile(std::string_view op, fs::path path)
    : op_(op), path_(std::move(path)), target_(follow_links(op, path_)), temporary_(temporary_beside(target_)) {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  // Renaming would replace a device or a pipe instead of writing to it.
  if (replaces && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
    fail(op_, "cannot write {}: it is not a regular file", path_.string());
  // No one whom the old file keeps out can open the new one meanwhile.
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  check(descriptor_ >= 0);
  if (replaces) copy_permissions(target_, old, descriptor_);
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
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
}

void PendingFile::check(bool succeeded) const {
  if (!succeeded) fail(op_, "cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace spool
