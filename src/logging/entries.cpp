#include "src/logging/entries.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spool/grad_mode.h"
#include "src/base/error.h"

namespace spool::logging {

void require_name(std::string_view op, const std::string& name) {
  std::string quoted;
  try {
    quoted = nlohmann::json(name).dump();
  } catch (const nlohmann::json::exception& error) {
    fail(op, "a name is not UTF-8: {}", error.what());
  }
  if (name.empty() || std::ranges::any_of(name, [](unsigned char each) { return each < ' '; }))
    fail(op, "the name {} is empty, or has a control character", quoted);
}

Tensor scalar_copy(std::string_view op, const Tensor& value, DType dtype) {
  if (value.numel() != 1) fail(op, "the value must have one element, but its shape is {}", value.shape());
  const Tensor scalar = detach(value).reshape({});
  return scalar.dtype() == dtype ? scalar.clone() : scalar.to(dtype);
}

}  // namespace spool::logging
