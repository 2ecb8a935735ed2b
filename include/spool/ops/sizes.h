#pragma once

#include <cstdint>

#include "spool/shape.h"

// Settings for the spatial axes of signals [batch, channels, length], images [batch, channels, height, width] and
// volumes [batch, channels, depth, height, width].

#pragma GCC visibility push(default)
namespace spool {

/// A number for each spatial axis, or one for all.
class Sizes : public IntList {
 public:
  using IntList::IntList;
  Sizes() = default;
  Sizes(std::int64_t all) { push_back(all); }
};

/// How much is added at the ends of each spatial axis.
struct Padding {
  Padding(std::int64_t all) : before(all), after(all) {}
  Padding(std::initializer_list<std::int64_t> each) : before(each), after(each) {}

  static Padding uneven(const Sizes& before, const Sizes& after) {
    Padding padding = 0;
    padding.before = before;
    padding.after = after;
    return padding;
  }

  /// As much as makes the output's size the input's over the stride, rounded up. An odd one goes after.
  static Padding same() { return uneven({}, {}); }

  Sizes before;
  Sizes after;
};

}  // namespace spool
#pragma GCC visibility pop
