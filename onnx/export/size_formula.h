#pragma once

#include <optional>
#include <span>

#include "onnx/export/graph.h"

namespace spool::onnx {

/// One axis of a value in the graph, with its size in each run.
struct Dimension {
  std::string value;
  int axis;
  Integers sizes;
};

/// How a number follows from sizes. With `product` the product of the factors, it is
/// - an integer, `(product * multiplier + addend + offset) / divisor`, rounded down; or
/// - a real, `scale * product ^ exponent`.
struct SizeFormula {
  std::vector<const Dimension*> factors;
  int64_t multiplier = 1;
  const Dimension* addend = nullptr;
  int64_t offset = 0;
  int64_t divisor = 1;

  bool is_real = false;
  double scale = 1;
  double exponent = 1;
};

/// The simplest formula that gives the number seen in every run, preferring the dimensions that come first. Nothing if
/// there is none, or if the runs cannot tell several apart.
std::optional<SizeFormula> find_formula(std::span<const Number> numbers, std::span<const Dimension> dimensions);

}  // namespace spool::onnx
