#include "src/io/torch/torch_file.h"

#include <algorithm>
#include <cstring>

#include "src/io/torch/torch_pickle.h"
#include "src/io/torch/zip_archive.h"
#include "src/tensor/tensor_impl.h"

namespace spool {
namespace {

constexpr std::int64_t kLegacyVersion = 1001;

/// Gives the storage of a key as a vector of that dtype and length.
using ReadStorage = std::function<Tensor(const std::string& key, DType dtype, std::int64_t length)>;

/// Reads a storage when the first tensor needs it.
class Storages {
 public:
  /// `read` keeps `file` alive.
  Storages(const InputFile& file, std::map<std::string, TorchStorage> sizes, ReadStorage read)
      : file_(file), sizes_(std::move(sizes)), read_(std::move(read)) {}

  Tensor view(const TorchTensor& tensor) {
    const auto& [name, key, dtype, shape, strides, offset, obstacle] = tensor;
    if (!obstacle.empty()) file_.refuse("{} {}", name, obstacle);
    if (shape.numel() == 0) return blank("load", shape, dtype, Device::cpu());
    const std::uint64_t bytes = sizes_.at(key).bytes;
    if (bytes % size_of(dtype) != 0) file_.refuse("it is damaged: the storage of {} does not hold {}", name, dtype);
    Tensor& storage = loaded_[{key, dtype}];
    if (!storage.defined()) storage = read_(key, dtype, static_cast<std::int64_t>(bytes / size_of(dtype)));
    return alias(storage, shape, strides, offset);
  }

 private:
  const InputFile& file_;
  std::map<std::string, TorchStorage> sizes_;
  ReadStorage read_;
  std::map<std::pair<std::string, DType>, Tensor> loaded_;
};

WeightsFile as_weights(const InputFile& file, TorchContents contents, ReadStorage read) {
  if (contents.tensors.empty()) file.refuse("it holds no tensors");
  const auto storages = std::make_shared<Storages>(file, std::move(contents.storages), std::move(read));
  WeightsFile weights{.tensors = {}, .nests = contents.nests};
  for (const TorchTensor& tensor : contents.tensors)
    weights.tensors.push_back({tensor.name, [storages, tensor] { return storages->view(tensor); }});
  return weights;
}

/// With its slash.
std::string folder_of(const ZipArchive& archive) {
  constexpr std::string_view kPickle = "data.pkl";
  for (const auto& [name, entry] : archive.entries()) {
    std::string folder = name.substr(0, name.find('/') + 1);
    if (name.substr(folder.size()) == kPickle) return folder;
  }
  archive.file().refuse("it is a zip archive without a {}, so torch.save did not write it", kPickle);
}

TorchContents contents_of(const ZipArchive& archive, const std::string& name) {
  const InputFile& file = archive.file();
  if (archive.bytes_of(name) > pickle::kMostBytes)
    file.refuse("its pickle takes more than the limit of {} bytes", pickle::kMostBytes);
  const std::string bytes = archive.read(name);
  std::size_t position = 0;
  const auto read = [&](std::uint64_t count) {
    if (count > bytes.size() - position) file.refuse("its pickle is cut short");
    return bytes.substr(std::exchange(position, position + count), count);
  };
  return torch_contents(file, read_torch_pickle(file, read));
}

/// Where the elements of each storage begin. The file stands after its pickles.
std::map<std::string, std::uint64_t> find_storages(InputFile& file, const pickle::Object& keys,
                                                   const std::map<std::string, TorchStorage>& storages) {
  std::map<std::string, std::uint64_t> starts;
  for (const pickle::Object* key : keys.items) {
    const auto storage = storages.find(key->text);
    if (storage == storages.end()) file.refuse("it is damaged: it lists a storage that nothing uses");
    std::uint64_t elements = 0;
    std::memcpy(&elements, file.read(sizeof(elements)).data(), sizeof(elements));
    if (elements != storage->second.bytes / storage->second.element_size)
      file.refuse("it is damaged: a storage has another size than its tensors say");
    starts[key->text] = file.position();
    file.skip(storage->second.bytes);
  }
  if (starts.size() != storages.size()) file.refuse("it is damaged: a storage is missing");
  return starts;
}

}  // namespace

WeightsFile open_torch_zip(std::string_view op, const std::filesystem::path& path) {
  const auto archive = std::make_shared<const ZipArchive>(op, path);
  const InputFile& file = archive->file();
  const std::string folder = folder_of(*archive);
  if (const std::string order = folder + "byteorder"; archive->entries().contains(order)) {
    if (archive->bytes_of(order) > 8 || archive->read(order) != "little")
      file.refuse("its numbers are not little-endian");
  }
  TorchContents contents = contents_of(*archive, folder + "data.pkl");
  const std::string prefix = folder + "data/";
  for (const auto& [key, storage] : contents.storages) {
    if (archive->bytes_of(prefix + key) != storage.bytes)
      file.refuse("it is damaged: the entry {}{} has another size than its tensors say", prefix, key);
  }
  const auto read = [archive, prefix](const std::string& key, DType dtype, std::int64_t length) {
    const Tensor storage = blank("load", {length}, dtype == DType::boolean ? DType::u8 : dtype, Device::cpu());
    archive->read_into(prefix + key, view_of(storage).data);
    return storage.to(dtype);  // A bool must be 0 or 1, whatever its byte is.
  };
  return as_weights(file, std::move(contents), read);
}

WeightsFile open_torch_legacy(std::string_view op, const std::filesystem::path& path) {
  const auto file = std::make_shared<InputFile>(op, path);
  const auto next_pickle = [&] {
    return read_torch_pickle(*file, [&](std::uint64_t count) { return file->read(count); });
  };
  // The magic number is too long to be kept. The byte order among the facts does not apply to the storages.
  if (next_pickle().root->kind != pickle::Kind::plain || next_pickle().root->integer != kLegacyVersion)
    file->refuse("it is a pickle that torch.save did not write");
  next_pickle();
  TorchContents contents = torch_contents(*file, next_pickle());
  const pickle::Pickle keys = next_pickle();
  const auto read = [file, starts = find_storages(*file, *keys.root, contents.storages)](
                        const std::string& key, DType dtype, std::int64_t length) {
    file->seek(starts.at(key));
    return file->read_tensor(dtype, {length});
  };
  return as_weights(*file, std::move(contents), read);
}

}  // namespace spool
