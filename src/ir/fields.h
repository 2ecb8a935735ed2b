#pragma once

#include <cstdint>
#include <span>

#include "src/ir/cache_key.h"
#include "src/ir/view.h"

namespace spool::ir {

enum class Access : std::uint8_t { read, write, update };

/// A kernel's `list` tells this what the kernel consists of. From that one list, any kernel can be hashed, printed,
/// scheduled and given other addresses.
class Fields {
 public:
  void settings(const auto&... values) {
    if (key_ != nullptr) (key_->add(values), ...);
  }

  // Each takes views, and lists of them.
  void reads(auto&&... operands) { (visit(operands, Access::read), ...); }
  void writes(auto&&... operands) { (visit(operands, Access::write), ...); }
  void updates(auto&&... operands) { (visit(operands, Access::update), ...); }

 protected:
  /// The settings are added to `key`, if there is one.
  explicit Fields(CacheKey* key) : key_(key) {}
  ~Fields() = default;

 private:
  virtual void visit(View& operand, Access access) = 0;

  void visit(std::span<View> operands, Access access) {
    for (View& operand : operands) visit(operand, access);
  }

  CacheKey* key_;
};

}  // namespace spool::ir
