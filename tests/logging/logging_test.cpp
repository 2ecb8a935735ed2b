#include <fstream>
#include <iterator>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

// tests/formats/test_logs.py reads the files with TensorBoard.

namespace spool::testing {
namespace {

using namespace logging;

DEVICE_SUITE(Logging);

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<double> numbers_of(const Curve& curve) {
  std::vector<double> numbers;
  for (const auto& [step, value] : curve.points) numbers.insert(numbers.end(), {static_cast<double>(step), value});
  return numbers;
}

TEST_P(Logging, AMeanWeighsItsBatches) {
  Mean mean;
  EXPECT_TRUE(std::isnan(mean.compute()));
  mean.update(reals({1}), 3);
  mean.update(reals({NAN}), 0);
  compile([&](const Tensor& x) { mean.update(x + 1); })(reals({4}, {}, DType::bf16));
  EXPECT_EQ(mean.compute(), 2);
  EXPECT_ERROR(mean.update(reals({1, 2})), "[2]");
  EXPECT_ERROR(mean.update(reals({1}), -1), "negative");
  mean.reset();
  EXPECT_TRUE(std::isnan(mean.compute()));
}

TEST_P(Logging, AccuracyCountsTheHighestLogits) {
  const Tensor logits = reals({3, 2, 1, 1, 2, 3, 5, 5, 0, 0, 9, 1}, {4, 3});
  const Tensor labels = integers({0, 1, 0, 0});
  EXPECT_TRUE(holds(accuracy(logits, labels), {0.5}));
  EXPECT_TRUE(holds(accuracy(logits, labels, {.top_k = 2}), {0.75}));
  EXPECT_TRUE(holds(accuracy(logits.transpose(0, 1).unsqueeze(0), labels.unsqueeze(0)), {0.5}));
  EXPECT_ERROR(accuracy(logits, labels.unsqueeze(1)), "[4, 1]");
  EXPECT_ERROR(accuracy(logits, labels, {.top_k = 4}), "3 classes");
}

TEST_P(Logging, EvaluateWeighsSamplesAndRestoresEachMode) {
  nn::Sequential model(nn::Dropout(0.9), nn::Dropout(0.9));
  model.get_submodule("1").eval();
  data::Loader loader(data::tensors(reals({1, 2, 3, 4, 10})), {.batch_size = 2});
  EXPECT_EQ(evaluate(model, loader, [&](const Tensor& x) { return mean(model(x)); }), 4);
  EXPECT_ERROR(evaluate(model, loader, std::ref(model)), "one element");
  EXPECT_TRUE(model.get_submodule("0").is_training());
  EXPECT_FALSE(model.get_submodule("1").is_training());
  EXPECT_TRUE(is_grad_enabled());
}

TEST_P(Logging, ProgressCarriesItsCurvesThroughACheckpoint) {
  const auto path = scratch_folder() / "run.ckpt";
  const Tensor loss = reals({3});
  Progress progress(1, 100);
  progress.step(loss, 1);
  progress.record("top.1", 0.25);
  progress.record("error", 7);
  progress.step(loss.fill_(2), 1);
  loss.fill_(1);
  save_checkpoint(path, progress);

  Progress resumed(0, 0);
  load_checkpoint(path, resumed);
  resumed.step(loss, 1);
  resumed.record("top.1", 0.5);
  const std::vector<Curve> curves = resumed.curves();
  ASSERT_EQ(curves.size(), 3);
  EXPECT_EQ(numbers_of(curves[0]), (std::vector<double>{1, 3, 2, 2, 3, 1}));
  EXPECT_EQ(curves[1].name, "top.1");
  EXPECT_EQ(numbers_of(curves[1]), (std::vector<double>{1, 0.25, 3, 0.5}));
  EXPECT_ERROR(resumed.record("loss", 1), "taken");
  EXPECT_ERROR(resumed.writer(), "log_dir");
  EXPECT_ERROR(resumed.load_state_dict({{"weight", loss}}), "another part");
}

TEST_P(Logging, AScalarIsLoggedAsItWasAtTheCall) {
  const auto folder = scratch_folder();
  const Tensor value = reals({1});
  SummaryWriter writer(folder);
  auto step = compile([&](int64_t number) { writer.add_scalar("x", value *= 2, number); });
  for (int64_t number = 0; number < 3; ++number) step(number);
  writer.flush();
  for (const char* row : {"\n0,\"x\",2,", "\n1,\"x\",4,", "\n2,\"x\",8,"})
    EXPECT_NE(contents_of(folder / "scalars.csv").find(row), std::string::npos) << row;
}

TEST(SummaryWriter, NamesWhatItCannotWrite) {
  const auto folder = scratch_folder();
  SummaryWriter writer(folder / "run");
  EXPECT_ERROR(writer.add_scalar("", 1, 0), "empty");
  EXPECT_ERROR(writer.add_scalar("a\nb", 1, 0), "control character");
  EXPECT_ERROR(writer.add_scalar("caf\xE9", 1, 0), "UTF-8");
  EXPECT_ERROR(writer.add_scalar("x", ones({2}), 0), "[2]");
  EXPECT_ERROR(writer.add_histogram("x", ones({2}), 0, {.bins = 0}), "bins");
  EXPECT_ERROR(writer.add_image("x", ones({8, 8, 3}), 0), "[8, 8, 3]");
  std::ofstream(folder / "scalars.csv") << "mine\n";
  EXPECT_ERROR(SummaryWriter(folder), "other columns");
  EXPECT_EQ(contents_of(folder / "scalars.csv"), "mine\n");
  EXPECT_ERROR(SummaryWriter(folder / "scalars.csv"), "cannot make the folder");
  EXPECT_ERROR(write_chart(folder / "absent/chart.svg", {{"x"}}), "absent/chart.svg");
}

}  // namespace
}  // namespace spool::testing
