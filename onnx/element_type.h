#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "spool/dtype.h"

namespace spool::onnx {

/// The codes of Spool's dtypes in TensorProto.DataType.
inline constexpr std::array<std::int64_t, 10> kElementTypes{9, 2, 3, 5, 6, 7, 10, 16, 1, 11};

constexpr std::int64_t element_type(DType dtype) { return kElementTypes.at(static_cast<int>(dtype)); }

constexpr std::optional<DType> dtype_for(std::int64_t code) {
  const auto* found = std::ranges::find(kElementTypes, code);
  if (found == kElementTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kElementTypes.begin());
}

}  // namespace spool::onnx
