#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <unordered_map>

#include "spool/data/readers.h"
#include "spool/ops/creation.h"
#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReadable[]{".jpg", ".jpeg", ".jpe",  ".jfif", ".jif", ".pjpeg", ".pjp",
                                       ".mpo", ".png",  ".apng", ".webp", ".gif", ".tif",   ".tiff",
                                       ".bmp", ".dib",  ".ppm",  ".pgm",  ".pbm", ".pnm"};

/// Images that would be missed if they were passed over like any other file.
constexpr std::string_view kUnreadable[]{".avif", ".heic", ".heif", ".jxl", ".jp2", ".j2k", ".jpx", ".tga",
                                         ".pcx",  ".ico",  ".psd",  ".qoi", ".dds", ".exr", ".hdr", ".pfm",
                                         ".pam",  ".svg",  ".dcm",  ".dng", ".cr2", ".cr3", ".nef", ".arw"};

/// Also the folders that unzipping a Mac's archive, or Synology's indexer, leaves.
bool is_hidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char each) { return std::tolower(each); });
  return text;
}

/// Walks the folders, through links too.
class Search {
 public:
  explicit Search(const std::vector<std::string>& extensions) {
    for (const std::string& each : extensions)
      extensions_.insert(lower_case(each.starts_with('.') ? each : fmt::format(".{}", each)));
  }

  std::map<std::string, std::vector<fs::path>> images_by_class(const fs::path& root) try {
    std::map<std::string, std::vector<fs::path>> found;
    for_each_entry(root, [&](const fs::directory_entry& entry) {
      if (!entry.is_directory()) return;
      std::vector<fs::path>& paths = found[entry.path().filename().string()];
      add_images(entry, paths);
      std::ranges::sort(paths);
    });
    return found;
  } catch (const fs::filesystem_error& error) {
    fail("ImageFolder", "{}: {}", (error.path1().empty() ? root : error.path1()).string(), error.code().message());
  }

 private:
  template <class Visit>
  void for_each_entry(const fs::path& folder, const Visit& visit) {
    const auto [place, is_new] = open_folders_.insert(fs::canonical(folder));
    if (!is_new) fail("ImageFolder", "{}: it links to a folder that it is in", folder.string());
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_hidden(entry)) continue;
      if (entry.is_symlink() && !fs::exists(entry.path()))
        fail("ImageFolder", "{}: it links to {}, which is not there", entry.path().string(),
             fs::read_symlink(entry).string());
      visit(entry);
    }
    open_folders_.erase(place);
  }

  void add_images(const fs::path& folder, std::vector<fs::path>& paths) {
    for_each_entry(folder, [&](const fs::directory_entry& entry) {
      if (entry.is_directory()) return add_images(entry, paths);
      if (is_image(entry)) paths.push_back(entry);
    });
  }

  bool is_image(const fs::directory_entry& entry) const {
    const std::string extension = lower_case(entry.path().extension().string());
    if (!extensions_.empty()) return extensions_.contains(extension);
    if (std::ranges::count(kUnreadable, extension) > 0) {
      fail("ImageFolder", "{}: images of this kind cannot be read; convert it to {}, or name the .extensions to take",
           entry.path().string(), kFormatNames);
    }
    if (!extension.empty() || !entry.is_regular_file()) return std::ranges::count(kReadable, extension) > 0;
    InputFile file("ImageFolder", entry);
    return decoder_for(file.read(std::min<std::uint64_t>(file.remaining(), kSignatureBytes))) != nullptr;
  }

  std::set<std::string> extensions_;
  std::set<fs::path> open_folders_;
};

}  // namespace

struct ImageFolder::Listing {
  Listing(const fs::path& root, const ImageFolderOptions& options) : classes(options.classes) {
    std::unordered_map<std::string, int64_t> given;
    for (int64_t label = 0; const std::string& name : classes) given.emplace(name, label++);
    const auto found = Search(options.extensions).images_by_class(root);
    if (std::ranges::all_of(found, [](const auto& each) { return each.second.empty(); }))
      fail("ImageFolder", "{}: no subfolder has an image; each class needs a folder of its own", root.string());
    for (const auto& [name, files] : found) {
      if (!given.empty() && !given.contains(name)) {
        if (files.empty()) continue;
        fail("ImageFolder", "{}: \"{}\" is not among the classes given", root.string(), name);
      }
      if (files.empty() && !options.allow_empty) {
        fail("ImageFolder",
             "{}: the class \"{}\" has no image; remove its folder, name the .classes, or set .allow_empty",
             root.string(), name);
      }
      paths.insert(paths.end(), files.begin(), files.end());
      labels.resize(paths.size(), given.empty() ? std::ssize(classes) : given.at(name));
      if (given.empty()) classes.push_back(name);
    }
  }

  std::vector<std::string> classes;
  std::vector<fs::path> paths;
  std::vector<int64_t> labels;
};

ImageFolder::ImageFolder(const fs::path& root, const ImageFolderOptions& options)
    : ImageFolder(std::make_shared<const Listing>(root, options)) {}

ImageFolder::ImageFolder(const std::shared_ptr<const Listing>& listing)
    : Dataset(std::ssize(listing->paths),
              [listing](int64_t index) {
                return std::array{read_image(listing->paths[index]), full({}, listing->labels[index])};
              }),
      listing_(listing) {}

const std::vector<std::string>& ImageFolder::classes() const { return listing_->classes; }

const fs::path& ImageFolder::path(int64_t index) const {
  if (index < 0 || index >= size()) fail("ImageFolder", "index {} is out of range for {} samples", index, size());
  return listing_->paths[index];
}

}  // namespace spool::data
