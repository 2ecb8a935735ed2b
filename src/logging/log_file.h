#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace spool::logging {

/// A file that grows at its end, and that others may read meanwhile. Failures throw, with its path.
class LogFile {
 public:
  explicit LogFile(std::filesystem::path path);

  /// Hands the bytes to the system in one piece, so that they outlive a crash, and do not mix with another writer's.
  void append(std::string_view bytes);

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace spool::logging
