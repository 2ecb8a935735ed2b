#pragma once

#include "src/runtime/backend.h"

namespace spool {

/// A view in the dtype and dense memory order that a kernel needs: the view itself if it already is, else scratch.
class Staged {
 public:
  /// Copies the elements in if it has to. An absent view stays absent.
  static Staged input(Backend& backend, const View& view, DType dtype, const Axes& order) {
    Staged staged(backend, view, dtype, order);
    if (staged.is_scratch()) backend.copy(view, staged.view());
    return staged;
  }
  static Staged input(Backend& backend, const View& view) {
    return input(backend, view, view.dtype, all_axes(view.shape.size()));
  }

  /// The kernel writes to `view()`, then calls `write_back()`.
  static Staged output(Backend& backend, const View& view, DType dtype, const Axes& order) {
    return {backend, view, dtype, order};
  }

  const View& view() const { return view_; }

  void write_back() const {
    if (is_scratch()) backend_->copy(view_, original_);
  }

 private:
  Staged(Backend& backend, const View& view, DType dtype, const Axes& order)
      : backend_(&backend), original_(view), view_(view) {
    if (!view.present()) return;
    view_.strides = dense_strides(view.shape, order);
    if (view.dtype == dtype && same_addresses(view.shape, view.strides, view_.strides)) return;
    scratch_ = Scratch(backend, dtype, view.shape, order);
    view_ = scratch_.view();
  }

  bool is_scratch() const { return view_.data != original_.data; }

  Backend* backend_;
  View original_;
  View view_;
  Scratch scratch_;
};

/// Copies between devices. The destination is dense.
void transfer(Device from, const View& source, Device to, const View& destination);

}  // namespace spool
