#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"

// Sequences of tensors, and optionals, which are their value or nothing.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Datum sequence_of(Tensors tensors) { return {.sequence = std::make_shared<const Tensors>(std::move(tensors))}; }

template <class T>
Datum known(T value) {
  return {.tensor = tensor<T>({value}, {}), .on_host = true};
}

/// From a node's input, which may count from the end and be at most `last`.
int64_t position(Call node, int input, int64_t last) {
  const int64_t size = std::ssize(node.sequence(0));
  const int64_t given = node.has(input) ? node.integer(input) : last;
  require(given >= -size && given <= last && last >= 0, "position {} is out of range for a sequence of {}", given,
          size);
  return given < 0 ? given + size : given;
}

Datum insert(Call node) {
  Tensors tensors = node.sequence(0);
  tensors.insert(tensors.begin() + position(node, 2, std::ssize(tensors)), node[1]);
  return sequence_of(std::move(tensors));
}

Datum erase(Call node) {
  Tensors tensors = node.sequence(0);
  tensors.erase(tensors.begin() + position(node, 1, std::ssize(tensors) - 1));
  return sequence_of(std::move(tensors));
}

Datum take_apart(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(0, x.dim());
  if (!node.has(1))
    return sequence_of(node.flag("keepdims", true) && x.size(axis) > 0 ? split(x, 1, axis) : unbind(x, axis));
  return sequence_of(node.where_it_is(1).dim() == 0 ? split(x, node.integer(1), axis)
                                                    : split_with_sizes(x, node.integers(1), axis));
}

Tensor join(Call node) {
  const Tensors& parts = node.sequence(0);
  require(!parts.empty(), "the sequence is empty");
  return node.flag("new_axis") ? stack(parts, node.axis(0, parts[0].dim() + 1))
                               : cat(parts, node.axis(0, parts[0].dim()));
}

Datum content(Call node) {
  require(node.has(0), "the optional is empty");
  return node.inputs[0];
}

}  // namespace

Importers sequence_importers() {
  return {
      {"SequenceEmpty", {"dtype", [](Call) { return sequence_of({}); }}},
      {"SequenceConstruct", {"", [](Call node) { return sequence_of(node.all_from(0)); }}},
      {"SequenceInsert", {"", insert}},
      {"SequenceErase", {"", erase}},
      {"SequenceAt",
       {"", [](Call node) { return node.sequence(0)[position(node, 1, std::ssize(node.sequence(0)) - 1)]; }}},
      {"SequenceLength", {"", [](Call node) { return known<int64_t>(std::ssize(node.sequence(0))); }}},
      {"SplitToSequence", {"axis keepdims", take_apart}},
      {"ConcatFromSequence", {"axis new_axis", join}},
      {"Optional", {"type", [](Call node) { return node.has(0) ? node.inputs[0] : Datum(); }}},
      {"OptionalHasElement", {"", [](Call node) { return known(node.has(0)); }}},
      {"OptionalGetElement", {"", content}},
  };
}

}  // namespace spool::onnx::imported
