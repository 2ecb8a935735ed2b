#pragma once

#include <type_traits>
#include <utility>
#include <variant>

#include "src/base/indirect.h"
#include "src/ir/kernels/attention.h"
#include "src/ir/kernels/chain.h"
#include "src/ir/kernels/indexing.h"
#include "src/ir/kernels/layers.h"
#include "src/ir/kernels/programs.h"
#include "src/ir/kernels/rnn.h"
#include "src/ir/kernels/rows.h"
#include "src/ir/kernels/transfers.h"

namespace spool::ir {

/// What a back end is asked to compute: a plain value, of one of the kinds in the folder `kernels`. Its shapes have
/// been checked, and nothing in it is empty unless its kind says so.
class Kernel {
  /// The few kinds with many operands would make every kernel as large as they are.
  template <class Kind>
  using Stored = std::conditional_t<(sizeof(Kind) > sizeof(Convolution)), Indirect<Kind>, Kind>;

  template <class... Kinds>
  using OneOf = std::variant<Stored<Kinds>...>;

  using Value = OneOf<Pointwise, Reduction, PointwiseBatch, Rows, Chain, PooledProgram, Iota, Random, Gather, Scatter,
                      Scan, Sort, Matmul, IntegerMatmul, Convolution, Attention, AttentionGrad, Pooling, CrossEntropy,
                      CrossEntropyGrad, RnnSteps, RnnStepsGrad, RnnLayer, Transfer, DynamicSlice, Collective>;

  template <class Kind>
  static const Kind& unwrapped(const Kind& kind) {
    return kind;  // NOLINT(bugprone-return-const-ref-from-parameter): it is given only a member.
  }
  template <class Kind>
  static const Kind& unwrapped(const Indirect<Kind>& kind) {
    return *kind;
  }

 public:
  template <class Kind>
    requires requires(std::remove_cvref_t<Kind> kind, Fields& fields) { kind.list(fields); }
  Kernel(Kind&& kind) : value_(std::in_place_type<Stored<std::remove_cvref_t<Kind>>>, std::forward<Kind>(kind)) {}

  // Out of line, since every op would otherwise compile them for all the kinds.
  Kernel(const Kernel& other);
  Kernel(Kernel&& other) noexcept;
  Kernel& operator=(const Kernel& other);
  Kernel& operator=(Kernel&& other) noexcept;
  ~Kernel();

  /// Null if it is of another kind.
  template <class Kind>
  const Kind* as() const {
    const auto* stored = std::get_if<Stored<Kind>>(&value_);
    return stored != nullptr ? &unwrapped(*stored) : nullptr;
  }
  template <class Kind>
  Kind* as() {
    return const_cast<Kind*>(std::as_const(*this).as<Kind>());
  }
  template <class Kind>
  bool is() const {
    return as<Kind>() != nullptr;
  }

  /// A pointwise kernel, or that part of a reduction; otherwise null.
  const Pointwise* program() const { return is<Reduction>() ? as<Reduction>() : as<Pointwise>(); }
  Pointwise* program() { return const_cast<Pointwise*>(std::as_const(*this).program()); }

  /// Calls `visitor` with the kernel as its own kind.
  template <class Visitor>
  decltype(auto) visit(Visitor visitor) const {
    return std::visit([&](const auto& stored) -> decltype(auto) { return visitor(unwrapped(stored)); }, value_);
  }

  /// Calls `visitor(view, access)` for each operand, absent ones too. With a key, also adds the kind and its settings
  /// to that.
  template <class Visitor>
  void for_each_operand(Visitor visitor, CacheKey* key = nullptr) {
    struct Adapter final : Fields {
      Adapter(Visitor& visitor, CacheKey* key) : Fields(key), visitor(visitor) {}
      void visit(View& operand, Access access) override { visitor(operand, access); }
      Visitor& visitor;
    } adapter(visitor, key);
    list_fields(adapter);
  }
  template <class Visitor>
  void for_each_operand(Visitor visitor, CacheKey* key = nullptr) const {
    const_cast<Kernel&>(*this).for_each_operand([&](const View& view, Access access) { visitor(view, access); }, key);
  }

  /// The operand that a back end may want to pack, or null.
  View* weight();
  const View* weight() const { return const_cast<Kernel&>(*this).weight(); }

  /// The bytes of the elements that it writes.
  std::size_t output_bytes() const;

 private:
  friend Rows;
  void list_fields(Fields& fields);

  Value value_;
};

}  // namespace spool::ir
