#pragma once

#include <span>
#include <vector>

#include "src/ir/fields.h"
#include "src/ir/program.h"
#include "src/ir/reducer.h"

// The kernels that run scalar programs. All their operands may have any strides.

namespace spool::ir {

/// Runs a program on every element of `shape`, which may be empty. The inputs broadcast to it. An output may be an
/// input, but must not otherwise overlap one.
struct Pointwise {
  ProgramRef program;
  DType arithmetic;
  Shape shape;
  Views operands;  ///< The inputs, then the outputs.

  /// One that computes in the arithmetic type of its last output.
  static Pointwise map(ProgramRef program, Views operands) {
    const View& out = operands.back();
    return {std::move(program), arithmetic_type(out.dtype), out.shape, std::move(operands)};
  }

  /// One that converts its source, which may be a literal.
  static Pointwise copy(const View& source, const View& destination) {
    const DType wider = promote_types(source.literal ? DType::boolean : source.dtype, destination.dtype);
    const bool from_real_literal = source.literal && is_floating(source.dtype) && !is_floating(wider);
    return {Program::identity(),
            from_real_literal ? DType::f64 : arithmetic_type(wider),
            destination.shape,
            {source, destination}};
  }

  std::span<const View> inputs() const { return std::span(operands).first(program->inputs.size()); }
  std::span<const View> outputs() const { return std::span(operands).subspan(program->inputs.size()); }

  void list(Fields& fields) {
    fields.settings(program->digest, arithmetic, shape);
    fields.reads(std::span(operands).first(inputs().size()));
    fields.writes(std::span(operands).last(outputs().size()));
  }
};

/// Runs a program on every element, and reduces its results over the axes along which the outputs, all of one shape,
/// are broadcast.
struct Reduction : Pointwise {
  Reducer reducer = Reducer::sum;
  double scale = 1;        ///< Floating-point results are multiplied by it.
  int stored_outputs = 0;  ///< How many of the first outputs are not reduced, but stored for each element.

  std::span<View> results() { return std::span(operands).subspan(inputs().size() + stored_outputs); }
  std::span<const View> results() const { return outputs().subspan(stored_outputs); }

  /// The dtype in which a back end may keep partial results.
  DType total_dtype() const { return is_floating(arithmetic) ? DType::f64 : DType::i64; }

  /// The kernel that finishes the work of this one, if that has left `partials` in place of its results, unscaled.
  Reduction of_partials(std::span<const View> partials) const {
    Views all(partials.begin(), partials.end());
    all.insert(all.end(), results().begin(), results().end());
    return {{Program::identity(static_cast<int>(partials.size())), total_dtype(), partials[0].shape, std::move(all)},
            reducer,
            scale};
  }

  void list(Fields& fields) {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    fields.settings(reducer, scale, stored_outputs);
    Pointwise::list(fields);
  }
};

/// Small pointwise kernels that do not depend on each other, for a device that can launch them as one.
struct PointwiseBatch {
  std::vector<Pointwise> parts;

  void list(Fields& fields) {
    for (Pointwise& part : parts) part.list(fields);
  }
};

}  // namespace spool::ir
