#pragma once

#include <unordered_map>

#include "onnx/import/definition.h"

namespace spool::onnx::imported {

/// What a graph does with a value, as a set of these bits.
using Use = unsigned;

// Of the nodes that read the value themselves.
inline constexpr Use kRead = 1U << 0U;       ///< It is more than a setting, such as a bound of Clip.
inline constexpr Use kFilter = 1U << 1U;     ///< Of a convolution.
inline constexpr Use kStatistic = 1U << 2U;  ///< A running mean or variance.

// Also after reshaping, slicing, casting and the like.
inline constexpr Use kGradient = 1U << 3U;      ///< A gradient from the outputs reaches it.
inline constexpr Use kLayer = 1U << 4U;         ///< A weight or a bias of a matmul or a normalization.
inline constexpr Use kOffset = 1U << 5U;        ///< It is added to the product with a stored matrix.
inline constexpr Use kAngle = 1U << 6U;         ///< It is a factor of an angle.
inline constexpr Use kExponent = 1U << 7U;      ///< Of Pow. A gradient reaches it, but few models mean it to.
inline constexpr Use kLogarithm = 1U << 8U;     ///< Exp is taken of it.
inline constexpr Use kStandardizes = 1U << 9U;  ///< It shifts or scales an input before any layer has seen that.
inline constexpr Use kTable = 1U << 10U;        ///< Rows of it are looked up.

using Uses = std::unordered_map<std::string, Use>;

/// For every value that is read, in subgraphs too. The nodes must be in order.
Uses find_uses(const proto::GraphProto& graph, const Functions& functions);

}  // namespace spool::onnx::imported
