#include "kernels/cuda/codegen/disk_cache.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "src/core/pending_file.h"

namespace spool::cuda {

CacheEntry::CacheEntry(std::string_view folder, std::string_view key) {
  const char* cache_home = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache_home = cache_home != nullptr && cache_home[0] == '/';
  if (!has_cache_home && home == nullptr) return;
  const auto root = has_cache_home ? std::filesystem::path(cache_home) : std::filesystem::path(home) / ".cache";
  path_ = root / "spool" / folder / fmt::format("{:016x}", std::hash<std::string_view>()(key));
}

std::optional<std::string> CacheEntry::read() const {
  std::ostringstream bytes;
  if (path_ && bytes << std::ifstream(*path_, std::ios::binary).rdbuf()) return bytes.str();
  return std::nullopt;
}

void CacheEntry::write(std::string_view bytes) const {
  if (!path_) return;
  try {
    std::filesystem::create_directories(path_->parent_path());
    PendingFile file("cache", *path_);
    file.write(bytes);
    file.commit();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): see the declaration.
  }
}

}  // namespace spool::cuda
