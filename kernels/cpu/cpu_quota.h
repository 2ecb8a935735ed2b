#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace spool::cpu {

/// How many cores' worth of time the process may use, rounded up: the tightest quota of its control group and of those
/// above it, in cgroup v1 or v2. `root` is where `proc` and the mount points are looked for.
std::optional<std::int64_t> cores_in_quota(const std::filesystem::path& root = "/");

}  // namespace spool::cpu
