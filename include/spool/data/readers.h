#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "spool/data/dataset.h"
#include "spool/data/table.h"

// Readers give tensors on the CPU. Their errors name the file and the cause.

#pragma GCC visibility push(default)
namespace spool::data {

/// An IDX file, as of MNIST, gzipped or not.
Tensor read_idx(const std::filesystem::path& path);

struct LabelledImages {
  Tensor images;  ///< u8 [count, channels, height, width].
  Tensor labels;  ///< i64 [count].
};

struct CifarOptions {
  int classes = 10;  ///< 10 for CIFAR-10; for CIFAR-100, 100 or its 20 coarse ones.
};

/// The binary version's files, one after the other.
LabelledImages read_cifar(const std::vector<std::filesystem::path>& paths, const CifarOptions& options = {});

/// NumPy's format, in either byte order and memory order. u16 becomes i32, and u32 and u64 become i64; a
/// value that is too large for that throws.
Tensor read_npy(const std::filesystem::path& path);

/// NumPy has no bf16, which is written as f32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// A JPEG, PNG, WebP, GIF, TIFF, BMP, PPM, PGM or PBM file, whatever its extension, as u8 RGB [3, height, width]. Of
/// several frames or pages, it is the first. Alpha is dropped, and the image is turned as its orientation says. At most
/// 2^28 pixels.
Tensor read_image(const std::filesystem::path& path);

/// The numbers that such a file stores, as i64 [height, width]: the indices into its palette, or its grey levels, which
/// are not scaled. It is turned as `read_image` turns it. Throws if the pixels are colors.
Tensor read_mask(const std::filesystem::path& path);

struct ImageFolderOptions {
  /// By default the names of the subfolders, sorted. Give a validation folder the training folder's.
  std::vector<std::string> classes = {};
  /// Takes only the files with these extensions, such as ".png", in any case.
  std::vector<std::string> extensions = {};
  bool allow_empty = false;  ///< Lets the folder of a class be without images. The class keeps its position.
};

/// The images at any depth, and through links, below a subfolder for each class. Hidden files and folders are left out,
/// and so are files that are not images. A sample is an image as `read_image` gives it, and its class's position as
/// i64. Throws for a class without images, a broken link, and an image of a format that cannot be read, such as HEIC.
class ImageFolder : public Dataset<2> {
 public:
  explicit ImageFolder(const std::filesystem::path& root, const ImageFolderOptions& options = {});

  const std::vector<std::string>& classes() const;
  const std::filesystem::path& path(std::int64_t index) const;

 private:
  struct Listing;
  explicit ImageFolder(const std::shared_ptr<const Listing>& listing);

  std::shared_ptr<const Listing> listing_;
};

}  // namespace spool::data
#pragma GCC visibility pop
