#include <algorithm>
#include <iterator>
#include <utility>

#include "spool/autograd.h"
#include "spool/ops/creation.h"
#include "src/autograd/sparse_lookup.h"
#include "src/autograd/tape_walk.h"
#include "src/autograd/unused_inputs.h"
#include "src/ops/checks.h"

namespace spool {
namespace {

Backward start_backward(const Tensor& loss, std::optional<std::span<const Tensor>> params,
                        const BackwardOptions& options) {
  if (loss.numel() != 1) fail("backward", "the loss must have one element, but has shape {}", loss.shape());
  if (!loss.requires_grad()) {
    fail("backward",
         "the loss depends on no parameter; was it computed under NoGrad, or from detached or frozen ones?");
  }
  const Tensor seed = ones_like(loss);
  return Backward(
      std::make_unique<TapeWalk>(TapeWalk::Options{.name = "backward", .retain_graph = options.retain_graph},
                                 std::span(&loss, 1), std::span(&seed, 1), params));
}

Tensors seeds_for(const Tensors& outputs, const Tensors& given) {
  if (!given.empty() && given.size() != outputs.size()) {
    fail("gradients", "{} outputs need as many seeds, but got {}", outputs.size(), given.size());
  }
  Tensors seeds;
  for (const Tensor& output : outputs) {
    if (given.empty() && output.numel() != 1) fail("gradients", "an output of shape {} needs a seed", output.shape());
    const Tensor seed = given.empty() ? ones_like(output) : given[seeds.size()];
    require_shape("gradients", "a seed", seed, output.shape());
    common_device("gradients", std::array{output, seed});
    seeds.push_back(seed.to(output.dtype()));
  }
  return seeds;
}

/// Integers beside other outputs, such as the positions from `topk`, have no gradient to lose.
void require_history(const Tensors& outputs) {
  const bool has_any = std::ranges::any_of(outputs, &Tensor::requires_grad);
  for (const Tensor& output : outputs) {
    if (output.requires_grad() || (has_any && !is_floating(output.dtype()))) continue;
    fail("gradients",
         "an output of shape {} has no history. Is it a gradient that was taken without create_graph, or was it "
         "computed under NoGrad, or from detached or frozen tensors?",
         output.shape());
  }
}

/// The history of a gradient that does not vary with its input, so that it can be differentiated like any other.
constexpr Op kConstantGradient{
    .name = "constant_gradient",
    .gradient = [](const Saved& /*saved*/) { return Tensors(); },
};

}  // namespace

Backward::Backward(std::unique_ptr<TapeWalk> walk) : walk_(std::move(walk)) {}
Backward::Backward(Backward&& other) noexcept = default;
Backward& Backward::operator=(Backward&& other) noexcept = default;
Backward::~Backward() = default;

Backward::Iterator Backward::begin() {
  if (std::exchange(started_, true) || !walk_)
    fail("backward", "the range can be iterated once; collect() keeps its pairs");
  advance();
  return Iterator(*this);
}

void Backward::advance() {
  current_ = {};
  current_ = walk_->next_parameter();
}

std::vector<ParamGrad> Backward::collect() {
  std::vector<ParamGrad> pairs;
  for (ParamGrad& pair : *this) pairs.push_back(pair);
  return pairs;
}

Backward backward(const Tensor& loss, const BackwardOptions& options) {
  return start_backward(loss, std::nullopt, options);
}

Backward backward(const Tensor& loss, std::span<const Tensor> params, const BackwardOptions& options) {
  for (const Tensor& param : params) {
    if (!param.impl().is_parameter) {
      fail("backward", "a tensor of shape {} is not a parameter; gradients() takes any tensor", param.shape());
    }
  }
  Tensors wanted = sparse_lookups_in({&loss, 1}, params);
  wanted.insert(wanted.end(), params.begin(), params.end());
  return start_backward(loss, wanted, options);
}

Tensors gradients(const Tensors& outputs, const Tensors& inputs, const GradientsOptions& options) {
  for (const Tensor& input : inputs) {
    if (!input.requires_grad()) {
      fail("gradients", "an input of shape {} was not being tracked; make it with parameter()", input.shape());
    }
  }
  require_history(outputs);
  if (!sparse_lookups_in(outputs, inputs).empty())
    fail("gradients", "an input is the table of a sparse embedding, whose gradient only backward gives, row by row");
  const bool retain_graph = options.retain_graph.value_or(options.create_graph);
  TapeWalk walk({"gradients", options.create_graph, retain_graph}, outputs, seeds_for(outputs, options.seeds), inputs);
  Tensors unused;
  std::ranges::copy_if(inputs, std::back_inserter(unused), [&](const Tensor& input) { return !walk.reaches(input); });
  check_unused_inputs(outputs, unused);
  Tensors grads = walk.finish(inputs);
  for (std::size_t index = 0; options.create_graph && index < grads.size(); ++index) {
    if (grads[index].requires_grad()) continue;
    attach_history({kConstantGradient, {&inputs[index], 1}, {}, inputs[index].device()}, {&grads[index], 1});
  }
  return grads;
}

}  // namespace spool
