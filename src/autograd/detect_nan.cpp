#include <fmt/ranges.h>

#include <algorithm>

#include "spool/extend.h"
#include "spool/grad_mode.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"
#include "src/dispatch/context.h"
#include "src/dispatch/export_mode.h"

namespace spool {
namespace {

bool holds_nan(const Tensor& x) {
  return x.defined() && !is_literal(x) && is_floating(x.dtype()) && any(isnan(x)).item<bool>();
}

class NanCheckMode final : public ModeAt<NanCheckMode, Level::nan_check> {
  Scope scope_{this};

  void dispatch(const Call& call, Tensors& outputs) override {
    redispatch(call, outputs);
    if (call.op.kernel == nullptr || ExportMode::active() != nullptr) return;
    const Unobserved unobserved;
    const NoGrad unrecorded;
    const auto results =
        std::span(outputs).first(std::min<std::size_t>(outputs.size(), call.op.differentiable_outputs));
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

DetectNan::DetectNan() : mode_(std::make_unique<NanCheckMode>()) {}
DetectNan::~DetectNan() = default;

}  // namespace spool
