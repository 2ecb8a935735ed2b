#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "spool/data/loader.h"

namespace spool::data {

/// The samples of an epoch, and how they fall into batches.
struct Order {
  struct Span {
    std::int64_t first;
    std::int64_t count;
  };

  std::vector<std::int64_t> indices;
  std::vector<Span> batches;  ///< Within the indices, in the order in which they are handed out.
};

/// Puts the samples of a dataset in order, as a loader's options say. Each epoch has the same number of batches.
class Sampler {
 public:
  /// Throws if the options do not fit each other or the dataset.
  Sampler(std::int64_t samples, const LoaderOptions& options);

  std::int64_t batches() const { return batches_; }
  /// Of the weights, the lengths and their options. 0 without them.
  std::int64_t fingerprint() const { return fingerprint_; }
  bool repeats_samples() const { return weights_.defined() && replacement_; }

  /// Draws from this thread's generator.
  Order draw() const;

 private:
  void take_weights(const LoaderOptions& options);
  void take_lengths(const LoaderOptions& options);
  void sort_by_length(std::vector<std::int64_t>& indices) const;
  std::vector<Order::Span> cut(const std::vector<std::int64_t>& indices) const;

  std::int64_t samples_;
  std::int64_t drawn_;  ///< In each epoch.
  std::int64_t batch_size_;
  std::optional<std::int64_t> max_tokens_;
  bool is_random_;
  bool replacement_;
  Tensor weights_;
  std::vector<std::int64_t> lengths_;
  std::int64_t batches_ = 0;
  std::int64_t fingerprint_ = 0;
};

}  // namespace spool::data
