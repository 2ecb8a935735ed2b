#pragma once

#include <cstdint>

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

/// The three bilinear maps of a convolution, each named after what it computes from the other two.
enum class ConvolutionPass : std::uint8_t { output, input, weight };

struct Convolution {
  ConvolutionPass pass;
  Window window;
  View input;
  View weight;
  View output;
  View bias = {};  ///< Optional, and only when computing the output.

  const View& result() const {
    if (pass == ConvolutionPass::output) return output;
    return pass == ConvolutionPass::input ? input : weight;
  }

  void list(Fields& fields) {
    fields.settings(pass, window);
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
