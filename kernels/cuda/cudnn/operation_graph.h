#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "kernels/cuda/cudnn/descriptor.h"

namespace spool::cuda {

/// One engine's way to run a graph. It outlives the graph.
struct EnginePlan {
  /// The arguments are like those of the graph, and at least as aligned.
  void run(cudnnHandle_t handle, std::span<const View> arguments, KernelSink& scratch) const;

  Descriptor execution;
  std::size_t workspace_bytes;
  std::vector<float> constants;
  std::shared_ptr<const void> configurations;  ///< The execution plan refers to one of them.
};

/// Which engines will do. None may round its inputs or its partial sums further than their dtypes say.
struct EngineDemands {
  bool exact_f32 = false;
  bool deterministic = false;
  bool may_compile = false;  ///< That takes up to seconds.
};

/// A computation in the terms of cuDNN's graph API. Its operations are added in an order in which they could run.
class OperationGraph {
 public:
  struct Node {
    const Descriptor* tensor;
    Shape shape;
  };

  /// Engine configurations, the most promising first.
  using Engines = std::shared_ptr<const std::vector<Descriptor>>;

  /// The arguments are its inputs and outputs in the device's memory. Engines may rely on their alignment, up to
  /// `most_alignment` bytes.
  OperationGraph(std::span<const View> arguments, std::uint32_t most_alignment);

  const Node& argument(int index) const { return arguments_.at(index); }
  Node constant(float value);
  /// A tensor that is never stored, row-major unless it has strides.
  Node intermediate(const Shape& shape, cudnnDataType_t type = CUDNN_DATA_FLOAT, const Strides& strides = {});

  /// Finalizes an operation that the caller has set up, and keeps the settings that it refers to.
  void add(Descriptor operation, std::optional<Descriptor> settings);

  // These compute in f32. Without a result, they make an f32 intermediate.
  Node map(cudnnPointwiseMode_t mode, std::initializer_list<Node> inputs, std::optional<Node> result = std::nullopt);
  Node matmul(const Node& a, const Node& b, std::optional<Node> result = std::nullopt);
  Node reduce_rows(cudnnReduceTensorOp_t reducer, const Node& input);

  /// Each element's index along an axis.
  Node index_along(int axis, const Node& like);
  /// The elements of `input` in memory, as `result` sees them.
  Node reshape(const Node& input, const Node& result);

  /// After the last operation.
  void finalize(cudnnHandle_t handle);

  Engines engines(cudnnBackendHeurMode_t mode, const EngineDemands& demands) const;

  /// Throws if the engine turns out not to support the graph, or needs a larger workspace.
  EnginePlan plan(cudnnHandle_t handle, const Engines& engines, int engine, std::size_t most_workspace_bytes) const;

 private:
  Node add_tensor(int64_t id, cudnnDataType_t type, const Shape& shape, const Strides& strides, int64_t alignment,
                  std::optional<cudnnBackendAttributeName_t> flag);
  Node add_pointwise(Descriptor settings, std::initializer_list<Node> inputs, const Node& result);

  std::deque<Descriptor> parts_;  ///< What the operations refer to.
  std::vector<Descriptor> operations_;
  std::vector<Node> arguments_;
  std::vector<float> constants_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
};

}  // namespace spool::cuda
