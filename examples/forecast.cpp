// Trains an LSTM to predict the next row of a CSV series. The ONNX file takes its state in and gives it out, so it can
// be fed one row at a time.

#include <fmt/format.h>
#include <spool/spool.h>

#include <stdexcept>

#include "examples/support/run.h"

using namespace spool;

namespace {

struct Settings {
  std::string file;
  std::vector<std::string> columns;
  std::string delimiter;
  std::string decimal;
  int hidden = 32;
  int steps = 32;
};

/// Works in the series' own units. The scaling is part of the model, so that it is exported with it.
struct Forecaster : nn::Module {
  Forecaster(const Tensor& history, int hidden)
      : center(buffer("center", mean(history, {0, 1}))),
        spread(buffer("spread", clamp_min(stddev(history, {0, 1}), 1e-12))),
        lstm(child("lstm", nn::LSTM(history.size(2), hidden))),
        head(child("head", nn::Linear(hidden, history.size(2)))) {}

  /// For each of the rows [time, batch, columns], the forecast of the next.
  nn::LSTM::Result<Tensor> operator()(const Tensor& rows, const nn::LSTM::State& state = {}) {
    const auto [output, h, c] = lstm((rows - center) / spread, state);
    return {rows + head(output) * spread, h, c};
  }

  Tensor& center;
  Tensor& spread;
  nn::LSTM& lstm;
  nn::Linear& head;
};

void train(support::Run& run, const Settings& settings) {
  if (distributed::size() > 1) throw std::runtime_error("one series is too little to share among ranks");
  const auto given = [](const std::string& mark) { return mark.empty() ? std::nullopt : std::optional(mark[0]); };
  const data::CsvOptions marks{.delimiter = given(settings.delimiter), .decimal = given(settings.decimal)};
  const Tensor series = data::read_csv(settings.file, settings.columns, marks).unsqueeze(1).to(run.device);
  const int64_t known = series.size(0) * 4 / 5;  // The rest, which comes later, is for validation.
  if (known < 8)
    throw std::runtime_error(fmt::format("{}: has {} rows, and at least 10 are needed", settings.file, series.size(0)));
  const Tensor history = series.slice(0, 0, known);
  const std::vector<Tensor> rows = split(history.slice(0, 0, -1), settings.steps);
  const std::vector<Tensor> next_rows = split(history.slice(0, 1), settings.steps);
  const int64_t chunks = std::ssize(rows);
  run.announce(fmt::format("{} rows", series.size(0)));

  Forecaster model(history, settings.hidden);
  model.to(run.device);
  optim::Adam adam(model.parameters(), {.lr = optim::cosine(run.rate, run.epochs * chunks), .clip_norm = 1});
  nn::LSTM::State state;
  auto step = run.fast([&](int64_t chunk) {
    // The state carries on from chunk to chunk, but the gradient does not.
    const auto result = model(
        rows[chunk], chunk == 0 ? nn::LSTM::State() : nn::LSTM::State{state.h.to(run.device), state.c.to(run.device)});
    state = detach(result.state());
    Tensor loss = mse_loss(result.output / model.spread, next_rows[chunk] / model.spread);
    adam.step(backward(loss));
    return loss;
  });

  logging::Progress progress = run.progress(chunks, "rows");
  run.keep(model, adam, state.h, state.c, progress);
  while (adam.completed_steps() < run.epochs * chunks) {
    const int64_t chunk = adam.completed_steps() % chunks;
    progress.step(step(chunk), rows[chunk].size(0));
    run.stop_if_interrupted();
    if (chunk == chunks - 1) run.save();
  }

  run.finish(progress, [&](const std::string& path) {
    const auto stream = [&](const Tensor& x, const Tensor& h, const Tensor& c) { return model(x, {h, c}); };
    const Tensor no_state = zeros({1, 1, settings.hidden}, {.device = run.device});
    onnx::save(path, stream, {series.slice(0, 0, 2), no_state, no_state},
               {.inputs = {{"rows", {"time", "batch"}}, {"h", {"", "batch"}}, {"c", {"", "batch"}}},
                .outputs = {"forecast", "next_h", "next_c"},
                .module = &model});
  });

  const NoGrad inference;
  const auto error = [&](const Tensor& forecast) {
    return l1_loss(forecast.slice(0, known - 1, -1), series.slice(0, known)).item<double>();
  };
  support::say(fmt::format("validation mean absolute error: {:.6g}; repeating the last row: {:.6g}",
                           error(model(series).output), error(series)));
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("forecast", "Trains an LSTM to predict the next row of a CSV series.", 20, 1e-2, "forecaster.onnx");
  Settings settings;
  run.required_flag("--csv", settings.file,
                    "Rows in the order of time, under a row of names; the last fifth is for validation");
  run.required_flag("--columns", settings.columns, "The names of the columns to predict");
  run.flag("--delimiter", settings.delimiter, "By default it is found from the file", {",", ";", "|", "\t"});
  run.flag("--decimal", settings.decimal, "By default it is found from the file", {".", ","});
  run.flag("--hidden", settings.hidden);
  run.flag("--steps", settings.steps, "How far gradients reach back in time");
  return run.main(argc, argv, [&] { train(run, settings); });
}
