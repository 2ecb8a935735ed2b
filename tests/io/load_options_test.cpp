#include <fstream>
#include <sstream>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Loading);

using Names = std::vector<std::string>;

Names renamed(const Names& names, const std::vector<Renaming>& rules) {
  const auto path = scratch_folder() / "weights";
  StateDict state;
  for (const std::string& name : names) state.push_back({name, ones({1})});
  save(path, state);
  Names result;
  for (const NamedTensor& each : load(path, {.rename = rules})) result.push_back(each.name);
  return result;
}

TEST(Renaming, ReplacesWholeWordsAtTheStart) {
  EXPECT_EQ(renamed({"module.a", "modules.b", "c.module.d"}, {{"module", ""}}),
            (Names{"a", "modules.b", "c.module.d"}));
  EXPECT_EQ(renamed({"module.a"}, {{"module.", "net."}}), Names{"net.a"});
  EXPECT_EQ(renamed({"a.b"}, {{"", "body"}}), Names{"body.a.b"});
  EXPECT_EQ(renamed({"h.12.ln.w", "h.ln.w"}, {{"h.*.ln", "blocks.*.norm"}}), (Names{"blocks.12.norm.w", "h.ln.w"}));
  EXPECT_EQ(renamed({"a.b.gamma", "gamma"}, {{"**.gamma", "**.weight"}}), (Names{"a.b.weight", "weight"}));
  EXPECT_EQ(renamed({"a.x"}, {{"a", "b"}, {"b", "c"}}), Names{"c.x"});
  EXPECT_ERROR(renamed({"a.x", "b.x"}, {{"a", "b"}}), "both a.x and b.x");
  EXPECT_ERROR(renamed({"a"}, {{"a", "b.*"}}), "more wildcards");
}

TEST_P(Loading, TransposesTheMatricesThatAreNamed) {
  nn::Sequential net(nn::Linear(2, 2), nn::Linear(2, 2));
  net.to(device());
  const Tensor matrix = arange(4).reshape({2, 2}).to(DType::f32);
  const StateDict stored{{"0.weight", matrix}, {"0.bias", matrix[1]}, {"1.weight", matrix}, {"1.bias", matrix[0]}};
  load_state_dict(stored, net, {.transpose = {"0"}});
  EXPECT_TRUE(holds(net.parameters()[0], {0, 2, 1, 3}));
  EXPECT_TRUE(holds(net.parameters()[1], {2, 3}));
  EXPECT_TRUE(holds(net.parameters()[2], {0, 1, 2, 3}));
  EXPECT_ERROR(load_state_dict(stored, net, {.transpose = {"2"}}), "no \"2\" to transpose");
  EXPECT_ERROR(load_state_dict(stored, net, {.skip = {""}}), "to skip");
}

TEST_P(Loading, ThatIsNotStrictReportsWhatItLeft) {
  nn::Sequential net(nn::Linear(2, 1), nn::BatchNorm1d(1));
  net.to(device());
  const StateDict before = nn::snapshot(net);
  const StateDict stored{{"0.weight", ones({1, 2})}, {"head.weight", ones({3})}, {"1.bias", ones({1})}};
  EXPECT_ERROR(load_state_dict(stored, net), "0.bias is missing", "head.weight is not expected");

  const LoadReport report = load_state_dict(stored, net, {.skip = {"*.running_var"}, .strict = false});
  EXPECT_EQ(report.missing_keys, (Names{"0.bias", "1.weight", "1.running_mean"}));
  EXPECT_EQ(report.unexpected_keys, Names{"head.weight"});
  EXPECT_EQ((std::ostringstream() << report).str(),
            "missing: 0.bias, 1.weight, 1.running_mean\nunexpected: head.weight");
  EXPECT_TRUE(holds(net.parameters()[0], {1, 1}));
  EXPECT_TRUE(near(net.parameters()[1], before[1].tensor, 0));

  EXPECT_ERROR(load_state_dict({{"0.weight", zeros({1, 2})}, {"0.bias", ones({5})}}, net, {.strict = false}), "[5]");
  EXPECT_ERROR(load_state_dict({{"net.0.bias", ones({1})}}, net, {.strict = false}), "net.0.bias is not expected");
  EXPECT_TRUE(holds(net.parameters()[0], {1, 1}));
}

TEST(Load, TakesATiedWeightUnderEitherName) {
  nn::Sequential net;
  nn::Linear& first = net.append(nn::Linear(2, 2, {.bias = false}));
  net.append(nn::Linear(2, 2, {.bias = false})).weight = first.weight;
  const Tensor matrix = arange(4).reshape({2, 2}).to(DType::f32);
  EXPECT_TRUE(load_state_dict({{"1.weight", matrix}}, net, {.strict = false}).missing_keys.empty());
  load_state_dict({{"0.weight", matrix}, {"1.weight", matrix}}, net, {.transpose = {"*"}});
  EXPECT_TRUE(holds(first.weight, {0, 2, 1, 3}));
  EXPECT_ERROR(load_state_dict({{"0.weight", matrix}, {"1.weight", matrix}}, net, {.transpose = {"1"}}), "are tied");
}

TEST_P(Loading, FindsTheWeightsInACheckpoint) {
  const auto path = scratch_folder() / "run.ckpt";
  nn::Linear trained(2, 3);
  nn::Linear average(2, 3);
  nn::Linear fresh(2, 3);
  fresh.to(device());
  const optim::Adam adam(trained.parameters());
  save_checkpoint(path, adam, 7, trained);
  manual_seed(5);
  load(path, fresh);
  EXPECT_TRUE(near(fresh.weight, trained.weight.to(device()), 0));
  EXPECT_EQ(get_rng_state().seed, 5);
  nn::Sequential other(nn::Linear(2, 3));
  EXPECT_ERROR(load(path, other), "no part");

  save_checkpoint(path, trained, average);
  EXPECT_ERROR(load(path, fresh), "\"0\" and \"1\"", ".part");
  load(path, fresh, {.part = "1"});
  EXPECT_TRUE(near(fresh.weight, average.weight.to(device()), 0));

  std::fstream(path).seekp(-4, std::ios::end) << "oops";
  EXPECT_ERROR(load(path, fresh, {.part = "1"}), "checksum");
}

}  // namespace
}  // namespace spool::testing
