#pragma once

#include "onnx/import/weights/torch_marks.h"
#include "onnx/import/weights/uses.h"

namespace spool::onnx::imported {

/// A tensor that a file holds.
struct Stored {
  std::string name;
  Tensor tensor;
  Use use = 0;
  std::string doc_string = {};
  bool is_node = false;  ///< It is the value of a Constant node, and no initializer.
};

/// What holds for all the tensors of a file.
struct Provenance {
  std::string producer;
  Marks marks;
  bool has_real_initializers = false;
};

/// Whether it could be a parameter at all.
bool can_be_trained(const Stored& stored);

/// Whether the model's author would train it: by the file's marks, and otherwise by its use, its contents and its name.
bool is_meant_to_be_trained(const Stored& stored, const Provenance& file);

}  // namespace spool::onnx::imported
