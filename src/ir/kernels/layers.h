#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "src/ir/fields.h"
#include "src/ir/window.h"

// The kernels of the usual layers. Their inputs may have any strides. Their outputs are dense: images and convolution
// weights are channels-last, and the rest is row-major.

namespace spool::ir {

/// `out = a · b + bias` for matrices, or for equal batches of them.
struct Matmul {
  View a;
  View b;
  View bias;  ///< [columns]. Optional.
  View out;

  void list(Fields& fields) {
    fields.reads(a, b, bias);
    fields.writes(out);
  }
};

/// `out = (a - a_zero) · (b - b_zero)` for matrices of 8-bit integers, exactly. Only for a back end that
/// `multiplies_integers`.
struct IntegerMatmul {
  View a;       ///< u8.
  View b;       ///< i8 or u8.
  View a_zero;  ///< One element of a's dtype.
  View b_zero;  ///< [columns] of b's dtype.
  View scale;   ///< [columns] of f32, by which the sums are multiplied. Optional.
  View bias;    ///< The same, to be added after that. Optional, and only with a scale.
  View out;     ///< i32, or with a scale f32.

  void list(Fields& fields) {
    fields.reads(a, b, a_zero, b_zero, scale, bias);
    fields.writes(out);
  }
};

/// What values are clamped to, as by a ReLU. NaN stays.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

/// Dense channels-last images or weights as a matrix with a column for each channel.
inline View by_pixel(const View& images) {
  return View::dense(images.data, images.dtype, {images.shape.numel() / images.shape[1], images.shape[1]});
}

/// The three bilinear maps of a convolution, each named after what it computes from the other two.
enum class ConvolutionPass : std::uint8_t { output, input, weight };

struct Convolution {
  ConvolutionPass pass;
  Window window;
  View input;
  View weight;
  View output;
  View bias = {};      ///< Optional, and only when computing the output.
  Bounds bounds = {};  ///< For an output of f32, on a back end that `clamps_convolutions`.

  /// If each pixel is multiplied by the weight on its own, and the images are dense: the same work as a matmul, apart
  /// from the bounds.
  std::optional<Matmul> as_matmul() const;

  const View& result() const {
    if (pass == ConvolutionPass::output) return output;
    return pass == ConvolutionPass::input ? input : weight;
  }

  void list(Fields& fields) {
    fields.settings(pass, window, double{bounds.low}, double{bounds.high});
    for (View* operand : {&input, &weight, &output, &bias})
      operand == &result() ? fields.writes(*operand) : fields.reads(*operand);
  }
};

struct Pooling {
  enum class Mode : std::uint8_t { max, average, average_backward, max_backward };

  Mode mode;
  Window window;
  View from;  ///< The images or, backward, the gradient for the pooled ones.
  View to;
  View positions = {};  ///< For a maximum: where in its image plane it was found, as i32. Backward, f64 is not taken.

  void list(Fields& fields) {
    fields.settings(mode, window);
    fields.reads(from);
    fields.writes(to);
    mode == Mode::max_backward ? fields.reads(positions) : fields.writes(positions);
  }
};

/// What both passes of cross entropy with class indices work on. All views are dense, and all but the targets are f32
/// or all f64.
struct ClassScores {
  View logits;      ///< [rows, classes].
  View targets;     ///< [rows] of i64.
  View statistics;  ///< [rows, 2]: each row's maximum, and the log of its sum of exponentials after subtracting that.
  int64_t ignore_index;
  double smoothing;
};

struct CrossEntropy : ClassScores {
  View losses;
  View counted;  ///< For each row, whether it counts (1) or is ignored (0).

  void list(Fields& fields) {
    fields.settings(ignore_index, smoothing);
    fields.reads(logits, targets);
    fields.writes(statistics, losses, counted);
  }
};

struct CrossEntropyGrad : ClassScores {
  View loss_grad;  ///< [rows], with any stride.
  View logits_grad;

  void list(Fields& fields) {
    fields.settings(ignore_index, smoothing);
    fields.reads(logits, targets, statistics, loss_grad);
    fields.writes(logits_grad);
  }
};

}  // namespace spool::ir
