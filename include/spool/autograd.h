#pragma once

#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "spool/grad_mode.h"
#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

class TapeWalk;

/// A parameter and its gradient, of the same shape, dtype and device. The gradient is the receiver's to change.
struct ParamGrad {
  Tensor param;
  Tensor grad;
};

/// The lazy range that `backward` returns. It walks the tape only as far as the next pair needs, and can be iterated
/// once. A parameter comes out when its gradient is whole and nothing ahead needs its value, so it may be updated
/// straight away.
class [[nodiscard]] Backward {
 public:
  class Iterator {
   public:
    using value_type = ParamGrad;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Backward& range) : range_(&range) {}
    ParamGrad& operator*() const { return range_->current_; }
    Iterator& operator++() {
      range_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !range_->current_.param.defined(); }

   private:
    Backward* range_;
  };

  explicit Backward(std::unique_ptr<TapeWalk> walk);
  Backward(Backward&& other) noexcept;
  Backward& operator=(Backward&& other) noexcept;
  ~Backward();

  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

  /// Runs to the end, and keeps the pairs.
  std::vector<ParamGrad> collect();

 private:
  void advance();

  std::unique_ptr<TapeWalk> walk_;
  ParamGrad current_;
  bool started_ = false;
};

struct BackwardOptions {
  bool retain_graph = false;  ///< Keep what the forward pass saved, so that backward can run again.
};

/// The gradient of a one-element loss for every parameter that it depends on. Throws if it depends on none, if its
/// history was freed by an earlier backward, or if a tensor that was saved for it has since been overwritten.
[[nodiscard]] Backward backward(const Tensor& loss, const BackwardOptions& options = {});

/// The same for these parameters alone; work that serves only others is skipped.
[[nodiscard]] Backward backward(const Tensor& loss, std::span<const Tensor> params,
                                const BackwardOptions& options = {});

[[nodiscard]] inline Backward backward(const Tensor& loss, std::initializer_list<Tensor> params,
                                       const BackwardOptions& options = {}) {
  return backward(loss, std::span(params.begin(), params.size()), options);
}

struct GradientsOptions {
  std::vector<Tensor> seeds = {};                   ///< One per output. May be left out if each has one element.
  bool create_graph = false;                        ///< Record the computation, so that it can be differentiated too.
  std::optional<bool> retain_graph = std::nullopt;  ///< By default as `create_graph`.
};

/// The gradient of the seeded outputs for each input, which may be a parameter or anything computed from one. An input
/// that the outputs do not depend on gets zeros. Throws instead if that input is a view or a copy of a tensor that they
/// do depend on, or has been changed in place, and throws if an output has no history.
[[nodiscard]] std::vector<Tensor> gradients(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                            const GradientsOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
