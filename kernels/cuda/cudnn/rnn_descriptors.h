#pragma once

#include <cudnn_adv.h>

#include <vector>

#include "kernels/cuda/cudnn/library.h"

namespace spool::cuda {

/// The shape of a weight, counted from the first.
Shape weight_shape(const ir::RnnSizes& sizes, std::size_t weight);

/// The input and the output of recurrent layers, each a dense [time, batch, width].
struct RnnSequences {
  using Sequence = Handle<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

  RnnSequences(const ir::RnnSizes& sizes, std::span<const int> lengths);

  Sequence input;
  Sequence output;
};

/// Recurrent layers of one size, described to cuDNN.
struct RnnDescriptors {
  using Array = Handle<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  /// Throws if cuDNN does not support it.
  RnnDescriptors(cudnnHandle_t handle, Allocator& allocator, const ir::RnnSizes& sizes, cudnnRNNAlgo_t algorithm);

  cudnnForwardMode_t mode() const { return sizes.trains ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE; }

  /// Where a weight, counted from the first, lies in the one block in which cuDNN takes them all.
  View weight_in(std::byte* block, std::size_t weight) const;

  ir::RnnSizes sizes;
  Handle<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> no_dropout;
  Handle<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> layer;
  RnnSequences of_full_length;  ///< The sizes of the memory are for these.
  Array state;
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t reserve_bytes = 0;
  std::vector<std::ptrdiff_t> weight_offsets;
};

}  // namespace spool::cuda
