#include <spool/spool.h>

#include <cmath>

// Writes the logs and the chart that test_logs.py reads, into the current folder.

using namespace spool;

namespace {

void write_entries() {
  logging::SummaryWriter writer("entries");
  writer.add_scalar("loss/train", 0.1, 0);
  writer.add_scalar("loss/train", full({1}, 2.5, {.dtype = DType::f16}), int64_t{1} << 40);
  writer.add_scalar("loss/train", NAN, (int64_t{1} << 40) + 1);
  writer.add_scalar("=é, \"so\"", -1, 1);
  writer.add_histogram("squares", square(arange(100'001).to(DType::f64)), 3, {.bins = 7});
  writer.add_histogram("constant", tensor<float>({2, NAN, 2, INFINITY}), 3);
  writer.add_histogram("nothing", zeros({0}), 3);
  writer.add_image("colour", arange(24).reshape({3, 2, 4}).to(DType::u8), 4);
  writer.add_image("grey", tensor<float>({0, 1}, {1, 2}), 4);
}

/// A run that is lost after step 5, and goes on from its checkpoint at step 2.
void write_resumed_run() {
  for (const bool resumes : {false, true}) {
    logging::Progress progress(2, 2, {.log_dir = "resumed"});
    if (resumes) load_checkpoint("run.ckpt", progress);
    while (progress.steps() < (resumes ? 4 : 5)) {
      progress.step(full({}, resumes ? 2.0 : 1.0), 1);
      if (progress.steps() % 2 == 0) progress.record("accuracy", resumes ? 0.75 : 0.5);
      if (progress.steps() == 2) save_checkpoint("run.ckpt", progress);
    }
  }
}

void write_curves() {
  logging::Curve falling{"<b>R&D</b>"};
  for (int step = 0; step < 100'000; ++step) falling.points.push_back({step, step == 5 ? NAN : -1.0 * step});
  logging::write_chart("chart.svg", {falling, {"flat", {{1, 0}, {9, 0}}}, {"one", {{5, 1e-9}}}, {"empty"}});
}

}  // namespace

int main() {
  write_entries();
  write_resumed_run();
  write_curves();
}
