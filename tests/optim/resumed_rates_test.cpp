#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

using namespace optim;

struct ResumedRates : ::testing::Test {
  SGD make(const Schedule& schedule, int steps = 0) const {
    SGD sgd({w}, {.lr = schedule});
    advance(sgd, steps);
    return sgd;
  }

  void advance(SGD& sgd, int steps) const {
    for (int step = 0; step < steps; ++step) sgd.step(backward(sum(w)));
  }

  Tensor w = parameter(ones({1}));
  std::filesystem::path path = scratch_folder() / "run.ckpt";
};

double halving(int64_t step) { return std::pow(0.5, step); }

TEST_F(ResumedRates, EveryBuiltInScheduleThatWasSetComesBack) {
  for (const Schedule& schedule :
       {Schedule(5.), cosine(1, 9, 0.1), exponential(1, 0.7), factor(1, 2, 0.3), polynomial(1, 9, 2, 0.1),
        multi_step(1, {3, 5}, 0.3), one_cycle(1, 9, {0.5, 3, 7}), warm_up(2, warm_up(3, cosine(1, 9)))}) {
    SGD saved = make(20, 2);
    saved.set_learning_rate(schedule);
    save_checkpoint(path, saved);
    for (int generation = 0; generation < 2; ++generation) {
      SGD resumed = make(20);
      load_checkpoint(path, resumed);
      save_checkpoint(path, resumed);
      for (int step = 2; step < 10; ++step, advance(resumed, 1)) EXPECT_EQ(resumed.learning_rate(), schedule(step));
    }
  }
}

TEST_F(ResumedRates, AnotherRateIsTakenAsMeant) {
  for (const bool was_set : {false, true}) {
    SGD saved = make(20, 2);
    if (was_set) saved.set_learning_rate(5.);
    save_checkpoint(path, saved);
    for (const Schedule& schedule : {Schedule(1), cosine(20, 9), Schedule(halving), Schedule(Plateau(3))}) {
      SGD resumed = make(schedule);
      load_checkpoint(path, resumed);
      EXPECT_EQ(resumed.learning_rate(), schedule(2));
    }
    SGD resumed = make(20);
    resumed.set_learning_rate(7);
    load_checkpoint(path, resumed);
    EXPECT_EQ(resumed.learning_rate(), was_set ? 5 : 7);
  }
  save_checkpoint(path, make(halving, 2));
  SGD longer = make([](int64_t step) { return halving(step / 2); });
  load_checkpoint(path, longer);
  EXPECT_EQ(longer.learning_rate(), 0.5);
}

TEST_F(ResumedRates, OneThatIsSetBeforeTrainingCountsAsAnOption) {
  SGD saved = make(20);
  saved.set_learning_rate(5);
  advance(saved, 1);
  SGD resumed = make(20);
  resumed.set_learning_rate(7);
  resumed.load_state_dict(saved.state_dict());
  EXPECT_EQ(resumed.learning_rate(), 7);
  resumed = make(20);
  resumed.load_state_dict(saved.state_dict());
  EXPECT_EQ(resumed.learning_rate(), 5);
}

TEST_F(ResumedRates, GoingBackUndoesALaterChange) {
  SGD sgd = make(20, 1);
  save_checkpoint(path, sgd);
  sgd.set_learning_rate(5);
  load_checkpoint(path, sgd);
  EXPECT_EQ(sgd.learning_rate(), 20);
}

TEST_F(ResumedRates, AFunctionThatWasSetMustBeSetAgain) {
  SGD saved = make(20, 2);
  saved.set_learning_rate(halving);
  save_checkpoint(path, saved);
  SGD resumed = make(20);
  EXPECT_ERROR(load_checkpoint(path, resumed), "group 0 cannot come back", "set_learning_rate");
  resumed.set_learning_rate([](int64_t) { return 3.0; });
  EXPECT_ERROR(resumed.load_state_dict(saved.state_dict()), "other rates");
  EXPECT_EQ(resumed.completed_steps(), 0);
  resumed.set_learning_rate(halving);
  load_checkpoint(path, resumed);
  EXPECT_EQ(resumed.learning_rate(), 0.25);
}

TEST_F(ResumedRates, APlateauInALambdaComesBackEvenBeforeItIsRead) {
  for (const int stop : {1, 3, 5}) {
    const auto run = [&](bool resumes) {
      Plateau plateau(1, {.factor = 0.5, .patience = 1});
      SGD sgd = make([&](int64_t step) { return step < 3 ? 0.1 : plateau(step); });
      if (resumes) load_checkpoint(path, sgd);
      while (sgd.completed_steps() < 7) {
        advance(sgd, 1);
        plateau.observe(1);
        if (sgd.completed_steps() == stop) save_checkpoint(path, sgd);
      }
      return sgd.learning_rate();
    };
    EXPECT_EQ(run(false), 0.125);
    EXPECT_EQ(run(true), 0.125) << stop;
    SGD without = make([](int64_t) { return 0.1; });
    EXPECT_ERROR(load_checkpoint(path, without), "cannot come back", "Plateau");
  }
}

TEST_F(ResumedRates, APlateauFallsAsFarBelowAnotherFirstRate) {
  const PlateauOptions options{.factor = 0.5, .patience = 0};
  Plateau saved(1, options);
  const SGD first = make(saved);
  for (int epoch = 0; epoch < 2; ++epoch) saved.observe(1);
  save_checkpoint(path, first);
  Plateau resumed(8, options);
  SGD sgd = make(resumed);
  load_checkpoint(path, sgd);
  EXPECT_EQ(sgd.learning_rate(), 4);
  resumed.observe(1);
  EXPECT_EQ(sgd.learning_rate(), 2);
}

TEST_F(ResumedRates, AVariableThatALambdaReadsMustBeKept) {
  double rate = 1;
  const auto read = [&](int64_t) { return rate; };
  const SGD saved = make(read, 2);
  rate = 0.5;
  const std::filesystem::path whole = path.parent_path() / "whole.ckpt";
  save_checkpoint(path, saved);
  save_checkpoint(whole, saved, rate);
  rate = 1;
  SGD resumed = make(read);
  EXPECT_ERROR(load_checkpoint(path, resumed), "depends on a variable");
  load_checkpoint(whole, resumed, rate);
  EXPECT_EQ(resumed.learning_rate(), 0.5);
}

TEST_F(ResumedRates, ATableIsNotReadPastItsEnd) {
  const std::vector<double> table{3, 2, 1};
  const auto look_up = [&](int64_t step) { return table.at(step); };
  save_checkpoint(path, make(look_up, 3));
  SGD resumed = make(look_up);
  load_checkpoint(path, resumed);
  EXPECT_EQ(resumed.completed_steps(), 3);
}

TEST_F(ResumedRates, AMissingGroupOrOtherMomentsAreNamed) {
  SGD saved = make(1);
  saved.add_group({w}, {.lr = 2});
  SGD resumed = make(1);
  EXPECT_ERROR(resumed.load_state_dict(saved.state_dict()), "add_group");
  EXPECT_ERROR(RMSProp({w}, {.momentum = 0.5}).load_state_dict(RMSProp({w}, {.centered = true}).state_dict()),
               "0.velocity is missing", "0.mean is not expected");
}

}  // namespace
}  // namespace spool::testing
