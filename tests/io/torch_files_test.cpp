#include <map>

#include "tests/support/testing.h"

// make_torch_files.py wrote these files with PyTorch.

namespace spool::testing {
namespace {

DEVICE_SUITE(TorchFiles);

std::filesystem::path torch_file(const std::string& name) { return test_file("io/torch/" + name); }

std::map<std::string, Tensor> tensors_in(const std::string& name, const LoadOptions& options = {}) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [key, tensor] : load(torch_file(name), options)) tensors.emplace(key, tensor);
  return tensors;
}

AssertionResult gives_pytorchs_output(const std::string& name, const LoadOptions& options, Device device) {
  nn::Sequential model(nn::Linear(3, 2), nn::BatchNorm1d(2));
  model.to(device);
  model.eval();
  load(torch_file(name), model, options);
  const auto example = tensors_in("input_and_output.pt");
  return near(model(example.at("0").to(device)), example.at("1").to(device));
}

TEST(TorchFile, GivesEveryDtypeAndView) {
  const auto expected = tensors_in("tensors.safetensors");
  for (const char* file : {"tensors.pt", "tensors_legacy.pt", "protocol4.pt", "protocol4_legacy.pt"}) {
    const auto actual = tensors_in(file);
    ASSERT_EQ(actual.size(), expected.size()) << file;
    for (const auto& [name, tensor] : expected) {
      EXPECT_EQ(actual.at(name).dtype(), tensor.dtype()) << file << ' ' << name;
      EXPECT_TRUE(near(actual.at(name), tensor, 0)) << file << ' ' << name;
    }
    actual.at("grid").fill_(7);
    EXPECT_TRUE(holds(actual.at("sliced"), {7, 7, 7, 7})) << file;
  }
  EXPECT_TRUE(holds(tensors_in("no_checksums.pt").at("tensor"), {0, 1, 2}));
}

TEST_P(TorchFiles, SetAModule) {
  for (const char* file : {"model.pt", "model_legacy.pt", "model.safetensors.index.json", "model.bin.index.json"})
    EXPECT_TRUE(gives_pytorchs_output(file, {}, device())) << file;
}

TEST_P(TorchFiles, GiveTheWeightsOfACheckpoint) {
  EXPECT_TRUE(gives_pytorchs_output("checkpoint.pt", {.rename = {{"module", ""}}}, device()));
  EXPECT_TRUE(gives_pytorchs_output("checkpoint.pt", {.part = "state_dict.module"}, device()));
  EXPECT_EQ(tensors_in("checkpoint.pt").at("optimizer.state.0.exp_avg").shape(), Shape({2, 3}));
  EXPECT_ERROR(tensors_in("checkpoint.pt", {.part = "model"}), "no part \"model\"", "optimizer, state_dict");
}

TEST_P(TorchFiles, MayHaveWhatSpoolLacksIfThatIsNotRead) {
  for (const char* file : {"lacking.pt", "lacking_legacy.pt", "lacking.safetensors"}) {
    EXPECT_TRUE(gives_pytorchs_output(file, {.skip = {"extra"}}, device())) << file;
    EXPECT_TRUE(gives_pytorchs_output(file, {.strict = false}, device())) << file;
    EXPECT_EQ(tensors_in(file, {.skip = {"extra"}}).size(), 7) << file;
    for (const std::string name : {"float8_e4m3fn", "uint16", "uint32", "complex64", "axes"}) {
      const LoadOptions only_that{.skip = {"extra"}, .rename = {{"extra." + name, name}}};
      EXPECT_ERROR(tensors_in(file, only_that), file, "extra." + name, ".skip");
    }
  }
}

TEST(TorchFile, MayHoldPlainValuesBesideItsTensors) {
  const auto tensors = tensors_in("plain_values.pt");
  EXPECT_EQ(tensors.size(), 1);
  EXPECT_TRUE(holds(tensors.at("weight"), {1}));
}

TEST(TorchFile, WithAnyOtherObjectIsRefusedByName) {
  EXPECT_ERROR(tensors_in("whole_module.pt"), "whole_module.pt", "torch.nn.modules.linear.Linear", "state_dict()");
  EXPECT_ERROR(tensors_in("namespace.pt"), "argparse.Namespace");
  EXPECT_ERROR(tensors_in("sparse.pt"), "_rebuild_sparse_tensor");
  EXPECT_ERROR(tensors_in("negated.pt"), "weight is a negated");
}

}  // namespace
}  // namespace spool::testing
