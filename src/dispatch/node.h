#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "spool/grad_mode.h"
#include "src/base/recycling.h"
#include "src/dispatch/context.h"
#include "src/dispatch/op.h"

namespace spool {

/// What the tape remembers of one input or output of an op.
struct Port {
  Shape shape;
  DType dtype = DType::f32;
  Device device;

  // Where an input's gradient goes: to an output of another node, to a parameter, or nowhere.
  std::shared_ptr<Node> producer;
  int output_index = 0;
  Tensor parameter;

  Tensor saved;  ///< Its value, without history, if the gradient rule reads it.
  std::uint64_t saved_version = 0;
};

/// Gives a node the saved tensors that were dropped to spare memory.
class Restorer {
 public:
  virtual ~Restorer() = default;
  virtual void restore() = 0;

  /// The memory that `restore` reads.
  virtual const std::unordered_set<std::shared_ptr<Storage>>& reads() const = 0;
};

/// One op on the tape. Tensors own the nodes that produced them, and nodes own those before them.
struct Node {
  Node(const Op& op, const Attributes& attributes);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  std::span<Port> inputs() { return std::span(ports).first(input_count); }
  std::span<Port> outputs() { return std::span(ports).subspan(input_count); }

  const Op& op;
  Attributes attributes;
  Origin origin;
  std::uint64_t sequence;   ///< Greater than that of every node it depends on.
  SmallVector<Port> ports;  ///< Emptied by a backward pass that does not retain the graph.
  int input_count = 0;
  bool may_read_anything = false;  ///< Its gradient rule is the user's, and may refer to tensors that it has not saved.
  std::shared_ptr<const void> payload;  ///< Keeps alive what the op or its attributes point to.
  std::shared_ptr<Restorer> restorer;
};

/// Whether an op on these inputs goes on the tape.
bool needs_history(std::span<const Tensor> inputs);

/// Makes the call the history of its floating-point outputs.
void attach_history(const Call& call, std::span<const Tensor> outputs);

/// Calls `visit` for each input of each op that led to the tensors, as far as that history has not been freed.
void for_each_input_in_history(std::span<const Tensor> tensors, const std::function<void(const Port&)>& visit);

/// What a gradient rule is given: its node's saved tensors, and the gradients for its outputs.
class Saved {
 public:
  /// `routes` has an entry for each input, negative where no gradient is wanted.
  Saved(const std::shared_ptr<Node>& node, std::span<const Tensor> grads, std::span<const int> routes)
      : node_(node), grads_(grads), routes_(routes) {}

  const Op& op() const { return node_->op; }
  const Attributes& attributes() const { return node_->attributes; }
  int input_count() const { return node_->input_count; }
  int output_count() const { return static_cast<int>(grads_.size()); }
  bool wants(int input) const { return routes_[input] >= 0; }

  /// Undefined for an output that received none, which can happen only to an op with several.
  const Tensor& grad(int output = 0) const { return grads_[output]; }

  /// A saved tensor. While gradients are being recorded, it comes with its history.
  Tensor input(int index = 0) const;
  Tensor output(int index = 0) const;
  const Shape& input_shape(int index = 0) const { return node_->inputs()[index].shape; }
  Device input_device(int index = 0) const { return node_->inputs()[index].device; }
  DType input_dtype(int index = 0) const { return node_->inputs()[index].dtype; }
  const Shape& output_shape(int index = 0) const { return node_->outputs()[index].shape; }

 private:
  const std::shared_ptr<Node>& node_;
  std::span<const Tensor> grads_;
  std::span<const int> routes_;
};

}  // namespace spool
