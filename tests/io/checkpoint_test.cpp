#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Files);

nn::Sequential small_net(int64_t classes = 2) {
  return nn::Sequential(nn::Conv2d(1, 3, 2), nn::BatchNorm2d(3), nn::Flatten(), nn::Linear(3, classes));
}

Tensors tensors_of(const StateDict& state) {
  Tensors tensors;
  for (const NamedTensor& each : state) tensors.push_back(each.tensor);
  return tensors;
}

std::string contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST_P(Files, WeightsComeBack) {
  const auto path = scratch_folder() / "net.safetensors";
  nn::Sequential saved = small_net();
  saved.to(device());
  saved(randn({4, 1, 2, 2}, on_device()));
  save(path, saved);
  nn::Sequential loaded = small_net();
  loaded.to(device());
  loaded.to(DType::f64);
  load(path, loaded);
  EXPECT_TRUE(near(tensors_of(loaded.state_dict()), tensors_of(saved.state_dict()), 0));
}

TEST_P(Files, AFailedLoadListsEverythingAndChangesNothing) {
  const auto path = scratch_folder() / "net.safetensors";
  StateDict stored = small_net(5).state_dict();
  std::ranges::find(stored, "1.running_var", &NamedTensor::name)->name = "1.variance";
  save(path, stored);
  nn::Sequential net = small_net();
  net.to(device());
  const StateDict before = snapshot(net);
  EXPECT_ERROR(load(path, net), "net.safetensors", "3.weight is f32 [5, 3]", "3.bias", "1.running_var is missing",
               "1.variance is not expected");
  EXPECT_ERROR(load(path, net, {.skip = {"head"}}), "head");
  EXPECT_TRUE(near(tensors_of(net.state_dict()), tensors_of(before), 0));

  load(path, net, {.skip = {"1", "3"}});
  EXPECT_TRUE(near(net.parameters()[0], stored[0].tensor, 0));
  EXPECT_TRUE(near(net.parameters()[4], before[4].tensor, 0));
}

/// A 2-layer LSTM with dropout, shuffling, Adam, accumulation and a plateau schedule.
struct Training {
  explicit Training(Device device, std::uint64_t seed) : device(device), is_seeded((manual_seed(seed), true)) {
    lstm.to(device);
  }

  std::vector<float> run(int steps) {
    std::vector<float> losses;
    while (true) {
      for (const auto& [x] : loader) {
        const Tensor loss = mean(square(lstm(x).output - 0.5));
        adam.step(backward(loss));
        losses.push_back(loss.item<float>());
        rate.observe(1);
        if (--steps == 0) return losses;
      }
    }
  }

  Device device;
  bool is_seeded;
  nn::LSTM lstm{3, 4, {.num_layers = 2, .batch_first = true, .dropout = 0.5}};
  optim::Plateau rate{0.1, {.factor = 0.8, .patience = 2}};
  optim::Adam adam{lstm.parameters(), {.lr = optim::warm_up(2, rate), .accumulate = 2}};
  data::Loader<1> loader{data::Dataset(10, [](int64_t index) { return std::array{randn({5, 3}) + index}; }),
                         {.batch_size = 3, .shuffle = true, .num_workers = 2, .device = device}};
};

TEST_P(Files, AResumedRunEqualsTheUnbrokenOne) {
  const auto path = scratch_folder() / "run.ckpt";
  const std::vector<float> unbroken = Training(device(), 0).run(14);
  for (const int stop : {1, 4, 7}) {
    Training first(device(), 0);
    std::vector<float> losses = first.run(stop);
    save_checkpoint(path, first.lstm, first.adam, first.loader, losses, stop);

    Training second(device(), 99);
    int stopped = 0;
    losses.clear();
    load_checkpoint(path, second.lstm, second.adam, second.loader, losses, stopped);
    std::ranges::copy(second.run(14 - stopped), std::back_inserter(losses));
    EXPECT_TRUE(near(tensor(losses), tensor(unbroken), device() == Device::cpu() ? 0 : 1e-5)) << stop;
  }
}

TEST(Checkpoints, ThatDoNotFitChangeNothing) {
  const auto path = scratch_folder() / "run.ckpt";
  Training saved(Device::cpu(), 0);
  saved.run(3);
  save_checkpoint(path, saved.lstm, saved.adam, saved.loader);

  Training other(Device::cpu(), 1);
  const StateDict before = snapshot(other.lstm);
  optim::SGD sgd(other.lstm.parameters());
  data::Loader longer(data::tensors(zeros({11})), {.batch_size = 3});
  EXPECT_ERROR(load_checkpoint(path, other.lstm, sgd, longer), "run.ckpt", "SGD.counts is missing", "10 samples");
  EXPECT_ERROR(load_checkpoint(path, other.lstm, other.adam, longer), "part 3");
  EXPECT_ERROR(load_checkpoint(path, other.lstm), "3 parts");
  EXPECT_TRUE(near(tensors_of(other.lstm.state_dict()), tensors_of(before), 0));
  EXPECT_EQ(other.adam.completed_steps(), 0);
  save(path, other.lstm);
  EXPECT_ERROR(load_checkpoint(path, other.lstm), "not a checkpoint");
}

TEST(Checkpoints, NoDamageGoesUnnoticed) {
  const auto path = scratch_folder() / "run.ckpt";
  Tensor value = arange(3);
  save_checkpoint(path, value);
  const std::string whole = contents(path);
  for (std::size_t position = 0; position < whole.size(); ++position) {
    std::string flipped = whole;
    flipped[position] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, position)}) {
      std::ofstream(path, std::ios::binary) << damaged;
      EXPECT_ERROR(load_checkpoint(path, value), "run.ckpt") << position;
    }
  }
}

TEST(Checkpoints, AFullDiskLeavesTheOldFileWhole) {
  const auto path = scratch_folder() / "run.ckpt";
  save_checkpoint(path, 1);
  const std::string old = contents(path);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{4096, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const AssertionResult refused =
      fails_with({"cannot write", "run.ckpt"}, [&] { save_checkpoint(path, zeros({4096})); });
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
  EXPECT_EQ(contents(path), old);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}), 1);
}

TEST(Interop, BorrowsMemoryWithoutACopy) {
  auto values = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4, 5, 6});
  const std::weak_ptr watched = values;
  Tensor columns = from_blob(values->data(), {3, 2}, {.strides = {1, 3}, .owner = values});
  columns[0] *= 10;
  EXPECT_EQ(*values, (std::vector<float>{10, 2, 3, 40, 5, 6}));
  values.reset();

  Tensor through = from_dlpack(to_dlpack(columns[1]));
  EXPECT_EQ(through.data<float>(), columns[1].data<float>());
  columns = Tensor();
  EXPECT_TRUE(holds(through, {2, 5}));
  through = Tensor();
  EXPECT_TRUE(watched.expired());
  float one = 1;
  EXPECT_ERROR(from_blob(&one, {2}, {.strides = {-1}}), "strides");
}

TEST(Interop, AWeightThatIsLentOutIsNotCached) {
  const NoGrad inference;
  const Tensor weight = parameter(ones({2}));
  const Tensor lent = from_dlpack(to_dlpack(weight));
  auto scaled = compile([&](const Tensor& x) { return x * exp(weight); });
  for (int call = 0; call < 4; ++call) {
    lent.fill_(call);
    EXPECT_TRUE(holds(scaled(ones({2})), {std::exp(call), std::exp(call)}));
  }
}

}  // namespace
}  // namespace spool::testing
