#include <algorithm>
#include <cctype>
#include <map>

#include "spool/data/readers.h"
#include "spool/ops/creation.h"
#include "src/data/image_formats.h"

namespace spool::data {
namespace {

namespace fs = std::filesystem;

/// Also the folders that unzipping a Mac's archive, or Synology's indexer, leaves.
bool is_hidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

bool has_image_extension(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char each) { return std::tolower(each); });
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png";
}

std::vector<fs::path> images_below(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (fs::recursive_directory_iterator entry(folder); entry != fs::recursive_directory_iterator(); ++entry) {
    if (is_hidden(*entry)) {
      entry.disable_recursion_pending();
    } else if (has_image_extension(*entry) && !entry->is_directory()) {
      paths.push_back(*entry);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::map<std::string, std::vector<fs::path>> images_by_class(const fs::path& root) {
  std::map<std::string, std::vector<fs::path>> found;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
      if (entry.is_directory() && !is_hidden(entry)) found[entry.path().filename().string()] = images_below(entry);
    }
  } catch (const fs::filesystem_error& error) {
    fail("ImageFolder", "{}: {}", (error.path1().empty() ? root : error.path1()).string(), error.code().message());
  }
  std::erase_if(found, [](const auto& each) { return each.second.empty(); });
  if (found.empty())
    fail("ImageFolder", "{}: no subfolder has a JPEG or PNG file; each class needs a folder of its own", root.string());
  return found;
}

}  // namespace

Tensor read_image(const fs::path& path) {
  InputFile file("read_image", path);
  const std::string bytes = file.read_rest();
  const bool is_png = bytes.starts_with("\x89PNG");
  if (!is_png && !bytes.starts_with("\xFF\xD8")) file.refuse("it is neither a JPEG nor a PNG file");
  return (is_png ? decode_png : decode_jpeg)(file, bytes).permute({2, 0, 1});
}

struct ImageFolder::Listing {
  Listing(const fs::path& root, const std::vector<std::string>& given) : classes(given) {
    for (const auto& [name, files] : images_by_class(root)) {
      if (given.empty()) classes.push_back(name);
      const auto found = std::ranges::find(classes, name);
      if (found == classes.end()) fail("ImageFolder", "{}: \"{}\" is not among the classes given", root.string(), name);
      paths.insert(paths.end(), files.begin(), files.end());
      labels.resize(paths.size(), found - classes.begin());
    }
  }

  std::vector<std::string> classes;
  std::vector<fs::path> paths;
  std::vector<int64_t> labels;
};

ImageFolder::ImageFolder(const fs::path& root, const ImageFolderOptions& options)
    : ImageFolder(std::make_shared<const Listing>(root, options.classes)) {}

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
