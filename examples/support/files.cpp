#include "examples/support/files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <system_error>

namespace support {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_file_error(const std::string& action, const fs::path& path, int code) {
  throw std::system_error(code, std::generic_category(), "cannot " + action + " " + path.string());
}

}  // namespace

std::vector<std::uint8_t> read_bytes(const fs::path& path) {
  if (fs::is_directory(path)) throw_file_error("read", path, EISDIR);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw_file_error("read", path, errno);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> read_lines(const fs::path& path) {
  const std::vector<std::uint8_t> bytes = read_bytes(path);
  std::string text(bytes.begin(), bytes.end());
  std::ranges::replace(text, '\r', '\n');
  std::istringstream stream(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream >> std::ws, line);) lines.push_back(line);
  if (lines.empty()) throw std::runtime_error(path.string() + ": has no text");
  return lines;
}

std::vector<std::uint8_t> read_sources(const std::vector<fs::path>& folders) {
  std::set<fs::path> paths;
  for (const fs::path& folder : folders) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".h" || entry.path().extension() == ".cpp") paths.insert(entry);
    }
  }
  std::vector<std::uint8_t> text;
  for (const fs::path& path : paths) {
    const std::vector<std::uint8_t> bytes = read_bytes(path);
    text.insert(text.end(), bytes.begin(), bytes.end());
  }
  return text;
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code missing;
  return first == second || fs::equivalent(first, second, missing);
}

fs::path keep_copy(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path copy = fs::path(path).replace_extension(std::to_string(number) + path.extension().string());
    if (fs::exists(fs::symlink_status(copy))) continue;
    std::error_code cannot_link;
    fs::create_hard_link(fs::canonical(path), copy, cannot_link);
    if (cannot_link) fs::copy_file(path, copy);
    return copy;
  }
}

void require_writable(const fs::path& path) {
  if (path.filename().empty() || fs::is_directory(path)) throw_file_error("write", path, EISDIR);
  if (access((fs::weakly_canonical(fs::absolute(path)).parent_path() / ".").c_str(), W_OK) != 0)
    throw_file_error("write", path, errno);
}

}  // namespace support
