#pragma once

#include <optional>
#include <span>

#include "onnx/export/sizes/expression.h"

namespace spool::onnx {

/// What a number may have been computed from.
struct Sources {
  /// The dynamic axes of the inputs, then the sizes of earlier results, the nearest first.
  std::vector<Expression> sizes;
  /// Products of several sizes of one tensor, in the same order.
  std::vector<Expression> products;
  /// For each dynamic axis, the first run and those that differ from it only on that axis.
  std::span<const std::vector<std::size_t>> sweeps;
  /// Reals by which an op multiplies a size.
  std::span<const double> factors;
};

/// A simple formula that gives the number seen in every run, or nothing. An integer has to match exactly, and a real
/// as well as float arithmetic would give it.
std::optional<Expression> find_formula(const Series& seen, const Sources& sources);

}  // namespace spool::onnx
