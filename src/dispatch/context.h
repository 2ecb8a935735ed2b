#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "spool/device.h"
#include "spool/dtype.h"
#include "src/base/override.h"

namespace spool {

class DispatchMode;
struct RandomState;

/// What the user asked for, on whose behalf ops are running. Placement and profiles go by it.
struct Origin {
  std::string_view name = {};                   ///< Of the outermost composite op, or of the op being differentiated.
  std::optional<Device> device = std::nullopt;  ///< From PlaceOn.
  bool backward = false;

  /// The thread's origin for an op of this name.
  static Origin of(std::string_view op);

  std::string label() const { return std::string(name) + (backward ? "'" : ""); }
};

/// The levels at which a mode can intercept ops, in the order in which an op passes them on the way to its kernel.
enum class Level : std::uint8_t { nan_check, recompute, exporting, lazy, profile, kernel };

/// All that affects how one thread's ops run.
struct DispatchContext {
  bool is_grad_enabled = true;
  bool is_compiling = false;  ///< Inside a compiled function, whether or not this call of it is traced.

  /// A function is running for the second time, only to restore what it saved. State such as a running mean must then
  /// stay as it is.
  bool is_recomputing = false;

  DType autocast = DType::f32;
  RandomState* generator = nullptr;  ///< From LocalRandom. Null stands for the generator of the process.
  Origin origin = {};
  std::array<DispatchMode*, static_cast<int>(Level::kernel)> modes = {};  ///< The innermost one of each level.

  DispatchMode*& mode(Level level) { return modes[static_cast<int>(level)]; }
};

/// This thread's. It has no destructor, so ops can run until the very end of the thread.
inline DispatchContext& dispatch_context() {
  thread_local constinit DispatchContext context;
  return context;
}

inline Origin Origin::of(std::string_view op) {
  Origin origin = dispatch_context().origin;
  if (origin.name.empty()) origin.name = op;
  return origin;
}

/// Sets the thread's origin while it lives.
class OriginScope : Override<Origin> {
 public:
  explicit OriginScope(const Origin& origin) : Override(dispatch_context().origin, origin) {}
  explicit OriginScope(std::string_view composite_op) : OriginScope(Origin::of(composite_op)) {}
};

}  // namespace spool
