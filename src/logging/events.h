#pragma once

#include <cstdint>
#include <string>

#include "spool/tensor.h"

// TensorBoard's event files. Each function gives one whole record: an `Event` message with its length and checksums.

namespace spool::logging {

struct Moment {
  std::int64_t step = 0;
  double wall_time = 0;  ///< In seconds since 1970.
};

/// The first record of a file.
std::string version_record(Moment moment);

/// Says that a run starts again at this step.
std::string restart_record(Moment moment);

std::string scalar_record(Moment moment, const std::string& tag, double value);
std::string histogram_record(Moment moment, const std::string& tag, const Tensor& values, std::int64_t bins);
std::string image_record(Moment moment, const std::string& tag, const Tensor& image);

}  // namespace spool::logging
