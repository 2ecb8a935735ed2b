#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "spool/device.h"

namespace spool {

/// What the user asked for, on whose behalf ops are running. Placement and profiles go by it.
struct Origin {
  std::string_view name = {};                   ///< Of the outermost composite op, or of the op being differentiated.
  std::optional<Device> device = std::nullopt;  ///< From PlaceOn.
  bool backward = false;

  /// This thread's.
  static Origin& current();

  /// The thread's origin for an op of this name.
  static Origin of(std::string_view op) {
    Origin origin = current();
    if (origin.name.empty()) origin.name = op;
    return origin;
  }

  std::string label() const { return std::string(name) + (backward ? "'" : ""); }
};

/// Sets the thread's origin while it lives.
class OriginScope {
 public:
  explicit OriginScope(const Origin& origin) : previous_(std::exchange(Origin::current(), origin)) {}
  explicit OriginScope(std::string_view composite_op) : OriginScope(Origin::of(composite_op)) {}
  ~OriginScope() { Origin::current() = previous_; }
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  Origin previous_;
};

inline Origin& Origin::current() {
  thread_local constinit Origin origin;
  return origin;
}

}  // namespace spool
