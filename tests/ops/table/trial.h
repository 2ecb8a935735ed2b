#pragma once

#include <algorithm>
#include <iterator>

#include "tests/ops/table/op_table.h"

// How the checks run a row of the op table.

namespace spool::testing {

inline std::vector<OpRow> op_table() {
  std::vector<OpRow> all;
  for (const auto rows : {elementwise_rows, shape_rows, reduction_rows, loss_rows, network_rows, spatial_rows,
                          layer_rows, sampling_rows, distribution_rows}) {
    std::ranges::move(rows(), std::back_inserter(all));
  }
  return all;
}

struct Setting {
  DType dtype = DType::f64;
  std::optional<DType> rounded_to = std::nullopt;  ///< The values are those that this dtype holds.
  Device device = Device::cpu();
  int64_t batch = 3;
  bool strided = false;
};

/// The same values with the axes reversed in memory, gaps between them, and an offset.
inline Tensor scattered(const Tensor& x) {
  Axes reversed;
  for (int axis = x.dim() - 1; axis >= 0; --axis) reversed.push_back(axis);
  const Tensor flipped = x.permute(reversed);
  return stack({zeros_like(flipped), flipped}, -1).select(-1, 1).permute(reversed);
}

/// A row's function with its inputs and weights, whose values depend only on the batch size and on `rounded_to`.
class Trial {
 public:
  Trial(const OpRow& row, const Setting& setting) : setting_(setting) {
    manual_seed(1);
    subject_ = row.make();
    if (subject_.module) {
      subject_.module->to(setting.rounded_to.value_or(setting.dtype));
      subject_.module->to(setting.dtype);
      subject_.module->to(setting.device);
      parameters_ = subject_.module->parameters();
    }
    for (const InputSpec& spec : row.inputs) {
      inputs_.push_back(make_input(spec).to(setting.device));
      if (is_floating(inputs_.back().dtype())) parameters_.push_back(inputs_.back() = parameter(inputs_.back()));
    }
  }

  const Subject& subject() const { return subject_; }
  const Tensors& inputs() const { return inputs_; }
  const Tensors& parameters() const { return parameters_; }

  Tensors outputs() const {
    Tensors arguments = inputs_;
    if (setting_.strided) std::ranges::transform(inputs_, arguments.begin(), scattered);
    return subject_.function(arguments);
  }

  Tensors grads(bool create_graph = false) const {
    const Tensors results = outputs();
    GradientsOptions options{.create_graph = create_graph};
    for (const Tensor& each : results)
      options.seeds.push_back(setting_.strided ? scattered(weights_like(each)) : weights_like(each));
    return gradients(results, parameters_, options);
  }

  /// What tests/reference/generate.py needs to repeat the trial.
  StateDict given(const Tensors& seeds) const {
    StateDict all = subject_.module ? subject_.module->state_dict() : StateDict();
    for (const auto& [stem, tensors] : {std::pair{"#input", inputs_}, {"#seed", seeds}}) {
      for (std::size_t index = 0; index < tensors.size(); ++index)
        all.push_back({stem + std::to_string(index), tensors[index]});
    }
    return all;
  }

 private:
  Tensor make_input(const InputSpec& spec) const {
    Shape shape = spec.shape;
    std::ranges::replace(shape, kBatch, setting_.batch);
    if (spec.kind == InputSpec::Kind::index) return randint(spec.limit, shape);
    if (spec.kind == InputSpec::Kind::length) return randint(spec.limit, shape) + 1;
    const DType rounded_to = setting_.rounded_to.value_or(setting_.dtype);
    const Tensor uniform = rand(shape, {.dtype = DType::f64});
    const Tensor values = spec.kind == InputSpec::Kind::positive ? uniform + 0.5 : uniform * 3 - 1.5;
    return (is_floating(rounded_to) ? values : values * 4).to(rounded_to).to(setting_.dtype);
  }

  Setting setting_;
  Subject subject_;
  Tensors inputs_;
  Tensors parameters_;
};

class OnEachRow : public ::testing::TestWithParam<std::tuple<OpRow, Device>> {
 protected:
  void SetUp() override {
    if (!is_available(device())) GTEST_SKIP();
    set_allow_tf32(false);
  }

  static const OpRow& row() { return std::get<0>(GetParam()); }
  static Device device() { return std::get<1>(GetParam()); }
  static bool has(OpRow::Flags flag) { return (row().flags & flag) != 0; }
};

#define TABLE_SUITE(Name)                                                                                    \
  INSTANTIATE_TEST_SUITE_P(                                                                                  \
      Table, Name,                                                                                           \
      ::testing::Combine(::testing::ValuesIn(op_table()), ::testing::Values(Device::cpu(), Device::cuda())), \
      [](const auto& each) { return std::get<0>(each.param).name + "_" + name_for(std::get<1>(each.param)); })

}  // namespace spool::testing
