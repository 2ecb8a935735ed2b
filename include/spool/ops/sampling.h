#pragma once

#include <cstdint>

#include "spool/ops/interpolate.h"
#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// What lies outside an image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;  ///< Any but `nearest_exact`.
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;  ///< -1 and 1 are the centres of the outer elements, instead of their outer edges.
};

/// Reads `x` [batch, channels, height, width] at the places `grid` [batch, rows, columns, 2], which gives
/// [batch, channels, rows, columns]. A place is (x, y), each from -1 to 1. Signals and volumes work likewise.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  bool align_corners = false;
};

/// The grid with which `grid_sample` applies the maps `theta` [batch, 2, 3], or [batch, 3, 4] for volumes, and gives
/// a result of this shape.
Tensor affine_grid(const Tensor& theta, const Shape& shape, const AffineGridOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
