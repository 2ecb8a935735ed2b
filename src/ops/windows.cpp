#include "src/ops/windows.h"

#include "src/ops/checks.h"

namespace spool {
namespace {

// Kernels index one image plane with 32 bits.
constexpr int64_t kLargest = int64_t{1} << 29;

int in_range(std::string_view op, std::string_view name, int64_t value, int64_t least) {
  if (value < least || value > kLargest) fail(op, "{} must be from {} to {}, but is {}", name, least, kLargest, value);
  return static_cast<int>(value);
}

WindowAxis slide_along(std::string_view op, const Tensor& x, int axis, const WindowSettings& settings) {
  const auto pick = [axis](Size2d size) { return axis == 2 ? size.height : size.width; };
  WindowAxis window{.input = static_cast<int>(x.size(axis)),
                    .kernel = in_range(op, "the kernel size", pick(settings.kernel), 1),
                    .stride = in_range(op, "the stride", pick(settings.stride), 1),
                    .padding = in_range(op, "the padding", pick(settings.padding), 0),
                    .dilation = in_range(op, "the dilation", pick(settings.dilation), 1)};
  const int64_t extent = int64_t{window.kernel - 1} * window.dilation + 1;
  const int64_t room =
      window.input + int64_t{2} * window.padding - extent + (settings.ceil_mode ? window.stride - 1 : 0);
  if (room < 0) {
    fail(op, "a window of {} does not fit axis {} of {} with padding {}", extent, axis, x.shape(), window.padding);
  }
  int64_t count = room / window.stride + 1;
  if (settings.ceil_mode && (count - 1) * window.stride >= window.input + window.padding) --count;
  window.output = in_range(op, "the output size", count, 1);
  return window;
}

}  // namespace

void require_images(std::string_view op, const Tensor& x) {
  require_floating(op, x);
  if (x.dim() != 4) fail(op, "the input must be [batch, channels, height, width], but has shape {}", x.shape());
  in_range(op, "height times width", x.size(2) * x.size(3), 1);
}

Window slide_window(std::string_view op, const Tensor& x, const WindowSettings& settings) {
  require_images(op, x);
  return {slide_along(op, x, 2, settings), slide_along(op, x, 3, settings)};
}

Window adaptive_window(std::string_view op, const Tensor& x, Size2d size) {
  require_images(op, x);
  const auto along = [&](int axis, int64_t output) -> WindowAxis {
    return {.input = static_cast<int>(x.size(axis)), .output = in_range(op, "the output size", output, 1), .kernel = 0};
  };
  return {along(2, size.height), along(3, size.width)};
}

}  // namespace spool
