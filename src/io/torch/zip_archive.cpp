#include "src/io/torch/zip_archive.h"

#include <zip.h>

#include <algorithm>

namespace spool {
namespace {

constexpr std::uint64_t kBestDeflateRatio = 1032;
/// A piece is still in the cache when its checksum is computed.
constexpr std::uint64_t kPieceBytes = 1 << 18;

std::string message_for(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string message = zip_error_strerror(&error);
  zip_error_fini(&error);
  return message;
}

}  // namespace

ZipArchive::ZipArchive(std::string_view op, const std::filesystem::path& path)
    : file_(op, path), archive_(nullptr, zip_discard) {
  int code = ZIP_ER_OK;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (!archive_) file_.refuse("its zip archive is cut short or damaged: {}", message_for(code));

  std::uint64_t unclaimed = file_.remaining();
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) != 0)
      file_.refuse("its zip archive is damaged: {}", zip_strerror(archive_.get()));
    const std::uint64_t ratio = entry.comp_method == ZIP_CM_STORE ? 1 : kBestDeflateRatio;
    if (entry.comp_size > unclaimed || entry.size / ratio > entry.comp_size)
      file_.refuse("its zip archive is damaged: its entries claim more bytes than it can hold");
    unclaimed -= entry.comp_size;
    entries_.emplace(entry.name, Entry{entry.index, entry.size, entry.crc != 0});
  }
}

std::uint64_t ZipArchive::bytes_of(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) file_.refuse("its zip archive lacks the entry {}", name);
  return entry->second.bytes;
}

void ZipArchive::read_into(const std::string& name, void* destination) const {
  const std::uint64_t bytes = bytes_of(name);
  const Entry& entry = entries_.at(name);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(zip_fopen_index(archive_.get(), entry.index, 0),
                                                                 zip_fclose);
  if (!stream) file_.refuse("the entry {} cannot be read: {}", name, zip_strerror(archive_.get()));
  const auto read_piece = [&](void* piece, std::uint64_t count) {
    const zip_int64_t got = zip_fread(stream.get(), piece, count);
    if (got < 0) file_.refuse("the entry {} is damaged: {}", name, zip_file_strerror(stream.get()));
    return static_cast<std::uint64_t>(got);
  };
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t got = read_piece(static_cast<char*>(destination) + done, std::min(bytes - done, kPieceBytes));
    if (got == 0) file_.refuse("the entry {} is cut short", name);
    done += got;
  }
  // libzip compares the checksum when a read meets the end.
  if (char extra = 0; entry.has_checksum && read_piece(&extra, 1) != 0) file_.refuse("the entry {} is too long", name);
}

std::string ZipArchive::read(const std::string& name) const {
  std::string contents(bytes_of(name), '\0');
  read_into(name, contents.data());
  return contents;
}

}  // namespace spool
