#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace support {

// Errors name the file and the cause.

std::vector<std::uint8_t> read_bytes(const std::filesystem::path& path);

/// The lines that are not blank, without their ends or a byte-order mark. Throws if there is none.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// All .h and .cpp files under the folders, in the order of their names.
std::vector<std::uint8_t> read_sources(const std::vector<std::filesystem::path>& folders);

/// Whether the paths are equal, or lead to one file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// Keeps what "run.ckpt" holds now as the first of "run.1.ckpt", "run.2.ckpt" and so on that is free, and returns that.
/// The original may then be replaced, but not written in place.
std::filesystem::path keep_copy(const std::filesystem::path& path);

/// Throws if the file could not be written, so that a mistyped path does not cost a whole training run.
void require_writable(const std::filesystem::path& path);

}  // namespace support
