#include <map>

#include "tests/ops/table/trial.h"
#include "tests/support/exports.h"

// Every row is exported with all its free axes dynamic. test_runtime.py then checks the files in ONNX Runtime.

namespace spool::testing {
namespace {

constexpr int64_t kExampleBatch = 3;
constexpr int64_t kOddSize = 7;
constexpr int64_t kFarLargerSize = 46;

/// Axes that have one size, each as an input and an axis of it.
using AxisGroup = std::vector<std::pair<std::size_t, int>>;

OpRow resized(OpRow row, const AxisGroup& group, int64_t size) {
  for (const auto& [input, axis] : group) row.inputs[input].shape[axis] = size;
  return row;
}

Trial trial_of(const OpRow& row, Device device, int64_t batch = kExampleBatch) {
  return {row, {.dtype = DType::f32, .device = device, .batch = batch}};
}

/// Nothing if the row does not take its sizes.
std::optional<Tensors> outputs_of(const Trial& trial) {
  try {
    const NoGrad inference;
    Tensors outputs = trial.outputs();
    synchronize(outputs.front().device());  // A GPU reports an index that is out of range only now.
    return outputs;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

/// The batch, then each axis that can grow by itself, then those that can together with all others of their size.
std::vector<AxisGroup> free_axes(const OpRow& row) {
  const std::size_t output_count = trial_of(row, Device::cpu()).outputs().size();
  const auto can_grow = [&](const AxisGroup& group, int64_t size) {
    return std::ranges::all_of(std::array{2, 3}, [&](int64_t factor) {
      const std::optional<Tensors> outputs = outputs_of(trial_of(resized(row, group, factor * size), Device::cpu()));
      return outputs && outputs->size() == output_count;
    });
  };
  std::vector<AxisGroup> groups(1);
  std::map<int64_t, AxisGroup> by_size;
  for (std::size_t input = 0; input < row.inputs.size(); ++input) {
    for (int axis = 0; const int64_t size : row.inputs[input].shape) {
      const AxisGroup alone{{input, axis++}};
      if (size != kBatch && can_grow(alone, size)) {
        groups.push_back(alone);
      } else {
        (size == kBatch ? groups[0] : by_size[size]).push_back(alone[0]);
      }
    }
  }
  for (const auto& [size, group] : by_size) {
    if (can_grow(group, size)) groups.push_back(group);
  }
  return groups;
}

class ExportedOp : public OnEachRow {};

TABLE_SUITE(ExportedOp);

TEST_P(ExportedOp, HoldsAtOtherSizesOfAllFreeAxesAndImportsBack) {
  const Trial trial = trial_of(row(), device());
  onnx::SaveOptions options{.module = trial.subject().module.get()};
  if (has(OpRow::kLaterOpset)) options.opset = 20;
  if (options.opset > onnx::newest_opset()) GTEST_SKIP();
  const std::vector<AxisGroup> groups = free_axes(row());
  for (const InputSpec& spec : row().inputs)
    options.inputs.push_back(
        {"x" + std::to_string(options.inputs.size()), std::vector<std::string>(spec.shape.size())});
  for (std::size_t index = 0; index < groups.size(); ++index) {
    for (const auto& [input, axis] : groups[index])
      options.inputs[input].dynamic_axes[axis] = "n" + std::to_string(index);
  }
  const auto save = [&](const std::filesystem::path& path) {
    onnx::save(path, trial.subject().function, trial.inputs(), options);
  };
  if (has(OpRow::kNoExport)) {
    EXPECT_ERROR(save(scratch_folder() / "refused.onnx"), "onnx::save");
    return;
  }
  Export exported("op_" + row().name);
  ASSERT_NO_THROW(save(exported.model()));
  const auto expect = [&](const OpRow& changed) {
    const Trial other = trial_of(changed, device());
    if (const std::optional<Tensors> outputs = outputs_of(other)) exported.expect(other.inputs(), *outputs);
  };
  for (const int64_t size : {int64_t{1}, int64_t{2}, int64_t{3}, kOddSize, kFarLargerSize}) {
    OpRow all_changed = row();
    for (const AxisGroup& group : groups) {
      expect(resized(row(), group, size));
      all_changed = resized(all_changed, group, size);
    }
    if (size < kOddSize) expect(all_changed);
  }

  onnx::Model imported = onnx::load(exported.model());
  imported.to(device());
  for (const int64_t batch : {1, 3, 13}) {
    const Trial other = trial_of(row(), device(), batch);
    EXPECT_TRUE(near(imported(other.inputs()), other.outputs(), 1e-5));
  }
}

}  // namespace
}  // namespace spool::testing
