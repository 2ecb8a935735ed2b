#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "src/state/input_file.h"

struct zip;

namespace spool {

/// A zip archive that is being read, by libzip. An archive whose entries claim more than it can hold is refused at
/// once.
class ZipArchive {
 public:
  struct Entry {
    std::uint64_t index;
    std::uint64_t bytes;
    bool has_checksum;  ///< PyTorch can be told to write zeros in its place.
  };

  ZipArchive(std::string_view op, const std::filesystem::path& path);

  /// The file, to refuse in its name.
  const InputFile& file() const { return file_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// Refuses if there is no such entry.
  std::uint64_t bytes_of(const std::string& name) const;

  /// Both refuse an entry whose checksum is wrong.
  void read_into(const std::string& name, void* destination) const;
  std::string read(const std::string& name) const;

 private:
  InputFile file_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::map<std::string, Entry> entries_;
};

}  // namespace spool
