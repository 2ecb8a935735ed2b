#pragma once

#include <vector>

#include "src/ir/window.h"
#include "src/runtime/runner.h"

// How direct convolutions walk over channels-last f32 images: in bands, which are some lines of windows.

namespace spool::cpu {

/// Lines count through the whole batch.
struct Band {
  int64_t first_line;
  int64_t lines;
  int64_t first_column;
  int64_t columns;

  int64_t pixels() const { return lines * columns; }
};

/// Cuts the windows into units for threads to share: lines or, where those are long or few, parts of lines.
class Banding {
 public:
  /// A band has at most `most_pixels`, and fewer if the input under it would not stay in cache.
  Banding(const Window& window, const View& images, int64_t most_pixels, int threads);

  int64_t units() const { return lines_ * parts_; }
  int64_t most_lines() const { return most_lines_; }
  int64_t most_columns() const { return ceil_div(width_, parts_); }

  /// Calls `visit(band)` for bands that cover a range of units.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
    const int64_t bands = ceil_div(end - begin, most_lines_);
    for (int64_t index = 0; index < bands; ++index) {
      const int64_t first = begin + (end - begin) * index / bands;
      const int64_t count = begin + (end - begin) * (index + 1) / bands - first;
      const int64_t column = width_ * (first % parts_) / parts_;
      visit(Band{first / parts_, count, column, width_ * (first % parts_ + 1) / parts_ - column});
    }
  }

 private:
  int64_t lines_;
  int64_t width_;
  int64_t parts_;
  int64_t most_lines_;  ///< 1 if lines have parts.
};

/// The input under the windows of a band. Where those reach into the padding, it is a copy that has the zeros.
class BandInput {
 public:
  /// The padding may be negative.
  BandInput(const Window& window, const View& images, const Banding& banding, Runner& runner);

  void load(const Band& band);

  /// Offsets count from here, in floats.
  float* data() const { return data_; }

  /// For each line of the band, where its first window starts.
  const std::vector<int64_t>& lines() const { return lines_; }

  int64_t window_stride() const { return window_.width.stride * channels_; }

  /// From a window's start to one of its taps.
  int64_t tap(int row, int column) const {
    return row * window_.height.dilation * line_stride_ + int64_t{column} * window_.width.dilation * channels_;
  }

 private:
  void copy_line(const float* line, int64_t first, int64_t count, float* to) const;

  const Window& window_;
  const View& images_;
  int64_t channels_;
  int64_t line_stride_;
  float* copy_ = nullptr;  ///< Null if no window reaches into the padding.
  float* data_ = nullptr;
  std::vector<int64_t> lines_;
};

}  // namespace spool::cpu
