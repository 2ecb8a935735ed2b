#include <fmt/ranges.h>

#include <algorithm>

#include "spool/extend.h"
#include "spool/grad_mode.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/observer.h"
#include "src/dispatch/origin.h"

namespace spool {
namespace {

bool holds_nan(const Tensor& x) {
  return x.defined() && !is_literal(x) && is_floating(x.dtype()) && any(isnan(x)).item<bool>();
}

class NanObserver final : public Observer {
  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (call.op.kernel == nullptr || Recorder::active() != nullptr) return;
    const NoGrad unrecorded;
    const auto results = outputs.first(std::min<std::size_t>(outputs.size(), call.op.differentiable_outputs));
    if (std::ranges::none_of(results, holds_nan)) return;
    std::vector<std::string> shapes;
    bool was_given = false;
    for (const Tensor& input : call.inputs) {
      if (input.defined() && !is_literal(input)) shapes.push_back(to_string(input.shape()));
      was_given |=
          std::ranges::none_of(outputs, [&](const Tensor& output) { return output.is(input); }) && holds_nan(input);
    }
    const Origin origin = Origin::of(call.op.name);
    fail(origin.name, "{} {} a NaN, on operands of shape {}", origin.backward ? "its gradient" : "it",
         was_given ? "was given" : "made", fmt::join(shapes, " and "));
  }
};

}  // namespace

DetectNan::DetectNan() : observer_(std::make_unique<NanObserver>()) {}
DetectNan::~DetectNan() = default;

}  // namespace spool
