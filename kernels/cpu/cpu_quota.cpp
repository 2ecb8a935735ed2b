#include "kernels/cpu/cpu_quota.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace spool::cpu {
namespace {

namespace fs = std::filesystem;

struct Mount {
  bool is_version_2;
  fs::path group;  ///< The group that it shows; in a container, often not the root.
  fs::path folder;
};

bool lists_cpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// In mountinfo, a space or a backslash is written as a backslash and three octal digits.
std::string unescaped(std::string text) {
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1)) {
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return text;
}

std::vector<Mount> cpu_mounts(const fs::path& root) {
  // Some sandboxes have the usual folders without listing them.
  std::vector<Mount> mounts{{true, "/", "/sys/fs/cgroup"}, {false, "/", "/sys/fs/cgroup/cpu"}};
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string skipped, group, folder, type, options;
    fields >> skipped >> skipped >> skipped >> group >> folder;
    while (fields && skipped != "-") fields >> skipped;
    fields >> type >> skipped >> options;
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(options)))
      mounts.push_back({type == "cgroup2", unescaped(group), unescaped(folder)});
  }
  return mounts;
}

/// Each line is `number:controllers:group`, and version 2's has no controllers.
fs::path own_group(const fs::path& root, bool is_version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number, controllers, group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, group)) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return "/";
}

/// A group without a quota has "max" in version 2, and -1 in version 1.
std::optional<std::int64_t> quota_of(const fs::path& folder, bool is_version_2) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota - 1) / period + 1;
}

}  // namespace

std::optional<std::int64_t> cores_in_quota(const fs::path& root) {
  std::optional<std::int64_t> fewest;
  for (const Mount& mount : cpu_mounts(root)) {
    fs::path folder = root / mount.folder.relative_path();
    const auto count_folder = [&] {
      if (const auto cores = quota_of(folder, mount.is_version_2)) fewest = std::min(*cores, fewest.value_or(*cores));
    };
    count_folder();
    for (const fs::path& step : own_group(root, mount.is_version_2).lexically_relative(mount.group)) {
      if (step == "..") break;
      folder /= step;
      count_folder();
    }
  }
  return fewest;
}

}  // namespace spool::cpu
