#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool::data {

/// A dataset without the number of its fields in its type.
struct Source {
  using Fields = std::vector<Tensor>;

  std::int64_t size = 0;
  std::function<Fields(std::int64_t)> sample;
  /// Optional: several samples, already stacked, where that is faster.
  std::function<Fields(std::span<const std::int64_t>)> batch = nullptr;

  /// These throw if an index is out of range.
  Fields at(std::int64_t index) const;
  Source subset(std::vector<std::int64_t> indices) const;
};

/// A number of samples, each of `kFields` tensors. It is a cheap value that shares its function:
///
///     data::Dataset squares(100, [](int64_t i) { return std::array{full({}, i), full({}, i * i)}; });
///
/// A loader's workers call the function from several threads at once.
template <std::size_t kFields>
class Dataset {
 public:
  using Sample = std::array<Tensor, kFields>;

  explicit Dataset(Source source) : source_(std::move(source)) {}

  template <class Get>
  Dataset(std::int64_t size, Get get) {
    source_ = {size, [get = std::make_shared<Get>(std::move(get))](std::int64_t index) {
                 const Sample sample = (*get)(index);
                 return Source::Fields(sample.begin(), sample.end());
               }};
  }

  std::int64_t size() const { return source_.size; }
  Sample operator[](std::int64_t index) const { return as_sample(source_.at(index)); }

  /// Applies a function to each sample as it is read. It takes the fields as arguments, and gives an array.
  template <class Function>
  auto map(Function function) const {
    const auto get = [*this, function](std::int64_t index) { return std::apply(function, (*this)[index]); };
    return Dataset<std::tuple_size_v<decltype(get(0))>>(size(), get);
  }

  Dataset subset(std::vector<std::int64_t> indices) const { return Dataset(source_.subset(std::move(indices))); }

  const Source& source() const { return source_; }

  static Sample as_sample(Source::Fields fields) {
    Sample sample;
    for (std::size_t field = 0; field < kFields; ++field) sample[field] = std::move(fields.at(field));
    return sample;
  }

 private:
  Source source_;
};

template <class Get>
Dataset(std::int64_t, Get) -> Dataset<std::tuple_size_v<std::invoke_result_t<Get, std::int64_t>>>;

namespace detail {

using Split = std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>>;

Source of_tensors(const std::vector<Tensor>& tensors);
Split random_split(std::int64_t size, double share, std::uint64_t seed);
Split chronological_split(std::int64_t size, double share, std::int64_t gap);

}  // namespace detail

/// Sample i is position i along the first axis of each tensor.
template <std::same_as<Tensor>... Tensors>
Dataset<sizeof...(Tensors)> tensors(const Tensors&... tensors) {
  return Dataset<sizeof...(Tensors)>(detail::of_tensors({tensors...}));
}

/// A random `share` of the samples, and the rest. It depends on the seed alone. Throws if either would be empty.
template <std::size_t kFields>
std::pair<Dataset<kFields>, Dataset<kFields>> random_split(const Dataset<kFields>& dataset, double share,
                                                           std::uint64_t seed = 0) {
  auto [first, second] = detail::random_split(dataset.size(), share, seed);
  return {dataset.subset(std::move(first)), dataset.subset(std::move(second))};
}

/// The first `share` of the samples, and the rest but for its first `gap`. For sliding windows, a gap of `horizon - 1`
/// keeps the targets of the two apart.
template <std::size_t kFields>
std::pair<Dataset<kFields>, Dataset<kFields>> chronological_split(const Dataset<kFields>& dataset, double share,
                                                                  std::int64_t gap = 0) {
  auto [first, second] = detail::chronological_split(dataset.size(), share, gap);
  return {dataset.subset(std::move(first)), dataset.subset(std::move(second))};
}

struct WindowOptions {
  std::int64_t horizon = 1;
  std::int64_t stride = 1;
};

/// From a series [time, ...]: `length` steps, and the `horizon` steps that follow them. Both are views.
Dataset<2> sliding_windows(const Tensor& series, std::int64_t length, const WindowOptions& options = {});

}  // namespace spool::data
#pragma GCC visibility pop
