#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "spool/autograd.h"
#include "src/base/pointer_map.h"
#include "src/dispatch/node.h"

namespace spool {

/// One backward pass. It plans the walk up front, so that most errors come before any gradient does, and then runs a
/// node at a time, latest first.
///
/// Gradients add up in slots: one for each output of each node, and one for each parameter.
class TapeWalk {
 public:
  struct Options {
    std::string_view name;  ///< For errors.
    bool create_graph = false;
    bool retain_graph = false;
  };

  /// `wanted` are the tensors whose gradients are asked for; without it, every parameter that is reached.
  TapeWalk(const Options& options, std::span<const Tensor> outputs, std::span<const Tensor> seeds,
           std::optional<std::span<const Tensor>> wanted);

  /// Whether the outputs depend on a wanted tensor.
  bool reaches(const Tensor& tensor) const { return slot_of(tensor) >= 0; }

  /// Runs until another parameter is ready. At the end of the walk, the pair is undefined.
  ParamGrad next_parameter();

  /// Runs to the end, and gives the gradients for `wanted` as it was passed in.
  Tensors finish(std::span<const Tensor> wanted);

 private:
  struct Task {
    std::shared_ptr<Node> node;
    int first_slot;
    int first_route;
    bool needed = false;
    bool restores = false;  ///< It is the first that needs its node's restorer.
  };

  struct Slot {
    Tensor grad = {};
    Tensor parameter = {};  ///< Defined in a parameter's slot.
    bool wanted = false;    ///< Its gradient is a result.
    bool needed = false;    ///< It is wanted, or leads to a slot that is.
    int blockers = 0;       ///< For a parameter: the nodes ahead that add to its gradient or read its memory.
    int next_in_storage = -1;
  };

  void discover(std::span<const Tensor> outputs, std::uint64_t oldest);
  void prune();
  int parameter_slot(const Tensor& parameter);
  int slot_of(const Tensor& tensor) const;
  std::span<int> routes_of(const Task& task);
  void check_unchanged(const Node& node) const;
  void count_blockers(const Task& task, int change);

  void run(Task& task);
  void propagate(const Task& task, std::span<const Tensor> grads);
  void accumulate(int slot, Tensor grad);
  void accumulate_part(const Node& node, int slot, const Tensor& grad);
  Tensor take_result(Tensor grad, const Tensor& target) const;

  Options options_;
  SmallVector<Task> tasks_;
  std::size_t next_task_ = 0;
  SmallVector<Slot> slots_;
  SmallVector<int> routes_;  ///< For each input of each task, the slot that its gradient goes to, or -1.
  PointerMap parameter_slots_;
  PointerMap slots_by_storage_;  ///< The first of the wanted parameters in each storage.
  SmallVector<int> ready_;
  int blockers_of_all_ = 0;  ///< The nodes ahead that may read any parameter.
};

}  // namespace spool
