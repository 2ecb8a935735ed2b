#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "src/io/torch/pickle.h"

// What the pickle in a file from `torch.save` says of its tensors. Each is a strided view of a storage, whose bytes lie
// elsewhere in the file under a key.

namespace spool {

struct TorchStorage {
  std::uint64_t bytes = 0;
  int element_size = 1;

  bool operator==(const TorchStorage&) const = default;
};

struct TorchTensor {
  std::string name;
  std::string storage_key = {};
  DType dtype = DType::u8;
  Shape shape = {};
  Strides strides = {};
  std::int64_t offset = 0;    ///< In elements. The view is known to lie within its storage.
  std::string obstacle = {};  ///< Why Spool cannot hold it, if so.
};

struct TorchContents {
  std::vector<TorchTensor> tensors;
  std::map<std::string, TorchStorage> storages;
  bool nests = false;  ///< Whether a tensor lies in a container within another.
};

/// Reads one pickle, and refuses by name every global that a state dict does not need.
pickle::Pickle read_torch_pickle(const InputFile& file, const std::function<std::string(std::uint64_t)>& read);

/// The tensors at any depth of dicts and lists, under dotted names. A tensor that was saved alone is "tensor".
TorchContents torch_contents(const InputFile& file, const pickle::Pickle& pickle);

}  // namespace spool
