#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace spool::cuda {

/// Bytes that are slow to make, kept in a folder of `$SPOOL_CACHE_DIR`, `$XDG_CACHE_HOME/spool` or `~/.cache/spool`.
class CacheEntry {
 public:
  /// The key holds all that the bytes depend on.
  CacheEntry(std::string_view folder, std::string_view key);

  std::optional<std::string> read() const;

  /// A cache that cannot be written costs only time, so this never fails.
  void write(std::string_view bytes) const;

 private:
  std::optional<std::filesystem::path> path_;
};

}  // namespace spool::cuda
