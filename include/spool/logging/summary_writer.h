#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool::logging {

struct HistogramOptions {
  std::int64_t bins = 64;  ///< Of equal width, from the lowest value to the highest. From 1 to 65,536.
};

/// Logs a run in a folder: as an event file for `tensorboard --logdir`, and the scalars also as scalars.csv. Under
/// `mpirun`, only the first rank writes. Several threads may share a writer.
///
/// A tag such as "loss/train" names a series. A call throws if the tag is empty, is not UTF-8 or has a control
/// character, or if a file cannot be written. Entries are in the files when the call returns, but for scalars on a GPU.
class SummaryWriter {
 public:
  /// Makes the folder if need be. What earlier writers left there stays: this one starts a new event file, and adds its
  /// rows to scalars.csv.
  explicit SummaryWriter(const std::filesystem::path& folder);
  SummaryWriter(SummaryWriter&& other) noexcept;
  SummaryWriter& operator=(SummaryWriter&& other) noexcept;
  /// Flushes, and prints a failure to standard error.
  ~SummaryWriter();

  void add_scalar(const std::string& tag, double value, std::int64_t step);

  /// The tensor must have one element. So that a GPU is not made to wait at each step, its values are collected and
  /// written by the first call after a second has passed, or by any other entry.
  void add_scalar(const std::string& tag, const Tensor& value, std::int64_t step);

  /// The distribution of a tensor's elements. Those that are not finite are left out.
  void add_histogram(const std::string& tag, const Tensor& values, std::int64_t step,
                     const HistogramOptions& options = {});

  /// An image as `data::encode_png` takes it. `data::make_grid` makes one from a batch.
  void add_image(const std::string& tag, const Tensor& image, std::int64_t step);

  /// For a resumed run: TensorBoard then hides what earlier writers logged at this step and after it.
  void purge_from(std::int64_t step);

  /// Writes the scalars that have been collected.
  void flush();

 private:
  class Log;
  std::unique_ptr<Log> log_;  ///< Null on the ranks that do not write.
};

}  // namespace spool::logging
#pragma GCC visibility pop
