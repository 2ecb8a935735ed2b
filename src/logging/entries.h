#pragma once

#include <string>
#include <string_view>

#include "spool/tensor.h"

// What everything that logs asks of its names and values. These throw in the name of `op`.

namespace spool::logging {

/// A name must be UTF-8 that is not empty and has no control character, which protobuf, XML and CSV can all hold.
void require_name(std::string_view op, const std::string& name);

/// The present value of a tensor of one element: a copy on its device, without axes or history.
Tensor scalar_copy(std::string_view op, const Tensor& value, DType dtype);

}  // namespace spool::logging
