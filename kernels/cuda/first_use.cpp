#include "kernels/cuda/first_use.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/samples.h"

namespace spool::cuda {
namespace {

constexpr DType kF32 = DType::f32;

View run_kernel(Runner& runner, Samples& samples) {
  const Views operands{samples.random(kF32, {24, 40}), samples.blank(kF32, {24, 1})};
  runner.emit(ir::Reduction{{program_of<1>([](Value x) { return exp(x) * x; }), kF32, operands[0].shape, operands},
                            Reducer::sum});
  return operands[1];
}

View run_matmul(Runner& runner, Samples& samples) {
  const std::array operands{samples.random(kF32, {24, 40}), samples.random(kF32, {32, 40}), samples.random(kF32, {32}),
                            samples.blank(kF32, {24, 32})};
  runner.emit(ir::Matmul{operands[0], operands[1].transposed(), operands[2], operands[3]});
  return operands[3];
}

View run_convolution(Runner& runner, Samples& samples) {
  constexpr WindowAxis kAxis{.input = 6, .output = 6, .kernel = 3, .stride = 1, .padding = 1};
  const ir::Convolution convolution{ir::ConvolutionPass::output,
                                    {kAxis, kAxis, 1, 0},
                                    samples.random(kF32, {2, 8, 6, 6}, 1, channels_last()),
                                    samples.random(kF32, {16, 8, 3, 3}, 1, channels_last()),
                                    samples.blank(kF32, {2, 16, 6, 6}, channels_last())};
  runner.emit(convolution);
  return convolution.output;
}

View run_lstm(Runner& runner, Samples& samples) {
  constexpr int64_t kTime = 4;
  constexpr int64_t kBatch = 2;
  constexpr int64_t kWidth = 16;
  const View sequence = samples.random(kF32, {kTime, kBatch, kWidth});
  const View input_weight = samples.random(kF32, {4 * kWidth, kWidth}, 0.5);
  const View state_weight = samples.random(kF32, {4 * kWidth, kWidth}, 0.5);
  const View output = samples.blank(kF32, sequence.shape);
  const ir::RnnAlgorithm algorithm =
      runner.backend().choose_rnn({Cell::lstm, kF32, false, false, 1, 1, false, kTime, kBatch, kWidth, kWidth});
  if (algorithm.number != ir::RnnAlgorithm::kStepwise) {
    runner.emit(
        ir::RnnLayer{algorithm, {sequence, {}, {}, {}, input_weight, state_weight, {}, {}}, {output, {}, {}}, {}});
    return output;
  }
  const View projected = samples.blank(kF32, {kTime, kBatch, 4 * kWidth});
  runner.emit(ir::Matmul{sequence.reshape({kTime * kBatch, kWidth}),
                         input_weight.transposed(),
                         {},
                         projected.reshape({kTime * kBatch, 4 * kWidth})});
  const View zeros = samples.random(kF32, {kBatch, kWidth}, 0);
  runner.emit(ir::RnnSteps{.kind = Cell::lstm,
                           .projected = projected,
                           .weight = state_weight,
                           .initial_hidden = zeros,
                           .initial_cell = zeros,
                           .hidden = output,
                           .cell = samples.blank(kF32, output.shape),
                           .activations = samples.blank(kF32, projected.shape)});
  return output;
}

struct Part {
  std::string_view name;
  View (*run)(Runner&, Samples&);
  double tolerance;  ///< As a part of the largest result. cuDNN may use TF32.
};

std::vector<float> results_of(const Part& part, Backend& backend) {
  Samples samples(backend);
  const View result = part.run(samples.runner(), samples);
  std::vector<float> values(result.shape.numel());
  backend.download(result.data, values.data(), result.dense_bytes());
  return values;
}

void check_part(const Part& part, Backend& gpu, Backend& cpu) {
  const std::vector<float> actual = results_of(part, gpu);
  const std::vector<float> expected = results_of(part, cpu);
  const auto magnitude = [](float value) { return std::abs(value); };
  const double allowed = part.tolerance * magnitude(std::ranges::max(expected, {}, magnitude));
  const auto [got, wanted] =
      std::ranges::mismatch(actual, expected, [&](float a, float b) { return std::abs(a - b) <= allowed; });
  if (got != actual.end()) throw Error(fmt::format("it gives {} where the CPU gives {}", *got, *wanted));
}

}  // namespace

void check_against_cpu(Backend& gpu, Backend& cpu) {
  for (const Part& part : {Part{"a kernel", run_kernel, 1e-5}, Part{"a matmul", run_matmul, 1e-5},
                           Part{"a convolution", run_convolution, 1e-2}, Part{"an LSTM", run_lstm, 1e-2}}) {
    try {
      check_part(part, gpu, cpu);
    } catch (const Error& error) {
      throw Error(fmt::format("the check of {} failed: {}", part.name, error.what()));
    }
  }
}

}  // namespace spool::cuda
