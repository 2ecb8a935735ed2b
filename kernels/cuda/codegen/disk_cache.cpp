#include "kernels/cuda/codegen/disk_cache.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "src/base/pending_file.h"

namespace spool::cuda {
namespace {

std::optional<std::filesystem::path> cache_root() {
  using std::filesystem::path;
  if (const char* own = std::getenv("SPOOL_CACHE_DIR"); own != nullptr && own[0] != '\0') return own;
  if (const char* all = std::getenv("XDG_CACHE_HOME"); all != nullptr && all[0] == '/') return path(all) / "spool";
  if (const char* home = std::getenv("HOME")) return path(home) / ".cache" / "spool";
  return std::nullopt;
}

}  // namespace

CacheEntry::CacheEntry(std::string_view folder, std::string_view key) : path_(cache_root()) {
  if (path_) *path_ = *path_ / folder / fmt::format("{:016x}", std::hash<std::string_view>()(key));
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
