#include "spool/dtype.h"

#include <algorithm>
#include <array>
#include <ostream>

namespace spool {

DType promote_types(DType a, DType b) {
  using enum DType;
  const auto [narrow, wide] = std::minmax(a, b);
  // In these two pairs neither type holds the other.
  if (narrow == u8 && wide == i8) return i16;
  if (narrow == f16 && wide == bf16) return f32;
  return wide;
}

std::string to_string(DType dtype) {
  constexpr std::array kNames{"boolean", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return kNames.at(static_cast<int>(dtype));
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace spool
