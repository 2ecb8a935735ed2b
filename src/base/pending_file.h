#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

namespace spool {

/// A file that is written beside its path, and takes that place only when it is whole and on disk. Without `commit`,
/// nothing is left of it. It takes the permissions of the file that it replaces, and if the path is a symbolic link, it
/// replaces the link's target. Failures throw in the name of `op`.
class PendingFile {
 public:
  PendingFile(std::string_view op, std::filesystem::path path);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::size_t size() const { return size_; }
  void write(std::string_view bytes);
  void commit();

 private:
  void check(bool succeeded) const;

  std::string_view op_;
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::size_t size_ = 0;
};

}  // namespace spool
