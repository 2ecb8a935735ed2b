#pragma once

#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "src/base/error.h"
#include "src/runtime/runner.h"

namespace spool::cpu::onednn {

using Descriptor = dnnl::memory::desc;

/// How many cache each family keeps. They are never destroyed, since other threads may work while one calls `exit`.
inline constexpr std::size_t kCachedPrimitives = 512;

const dnnl::engine& engine();

/// Attributes under which a primitive borrows its scratchpad, so that threads can share it, and keeps f32 exact.
dnnl::primitive_attr attributes();

dnnl::memory::data_type data_type(DType dtype);

/// The view's own layout; none for an absent view.
Descriptor describe(const View& view);

/// The same tensor in whatever layout a primitive likes best.
Descriptor any_layout(const Descriptor& descriptor);

/// The number by which a PackCache knows a layout.
std::uint64_t layout_number(Descriptor descriptor);

class Primitive {
 public:
  struct Argument {
    int id;
    const Descriptor& descriptor;
    void* data;  ///< Null if the argument is left out.
  };

  explicit Primitive(const dnnl::primitive_desc_base& description);
  static Primitive reorder(const Descriptor& from, const Descriptor& to);

  void run(Runner& runner, std::initializer_list<Argument> arguments) const;

 private:
  dnnl::primitive primitive_;
  Descriptor scratchpad_;
};

/// Turns oneDNN's exceptions into Spool's.
template <class Body>
auto guarded(std::string_view op, Body body) {
  try {
    return body();
  } catch (const dnnl::error& error) {
    fail(op, "oneDNN failed: {}", error.what());
  }
}

}  // namespace spool::cpu::onednn
