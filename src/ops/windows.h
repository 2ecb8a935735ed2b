#pragma once

#include <string_view>

#include "spool/ops/image.h"
#include "src/core/window.h"

namespace spool {

/// Throws in the name of `op` unless `x` is a floating-point batch of images.
void require_images(std::string_view op, const Tensor& x);

struct WindowSettings {
  Size2d kernel;
  Size2d stride;
  Size2d padding;
  Size2d dilation = 1;
  bool ceil_mode = false;
};

/// Slides a window over the images `x`. Throws in the name of `op` if a setting is out of range or no window fits.
Window slide_window(std::string_view op, const Tensor& x, const WindowSettings& settings);

/// The windows that share out the images `x` to give this height and width.
Window adaptive_window(std::string_view op, const Tensor& x, Size2d size);

}  // namespace spool
