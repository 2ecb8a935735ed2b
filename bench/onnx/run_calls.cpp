// Calls an ONNX model once for each set of inputs in a folder, where CALL_INPUT.npy is one input of one call. It prints
// the time of each call and the growth of its peak memory, as JSON, and leaves the last call's first output as
// last.f32.

#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>

#include "bench/timing.h"
#include "spool/spool.h"
#include "tools/run_program.h"

using namespace spool;

namespace {

double megabytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kilobytes;
  }
  return kilobytes / 1024;
}

void run_calls(const std::filesystem::path& path, const std::filesystem::path& folder, bool is_eager) {
  const double before = megabytes("VmRSS:");
  const onnx::Model model = onnx::load(path);
  auto compiled = compile(std::ref(model));
  const NoGrad inference;
  std::vector<double> times;
  std::vector<Tensor> outputs;
  const auto file = [&](std::size_t input) { return folder / fmt::format("{}_{}.npy", times.size(), input); };
  while (std::filesystem::exists(file(0))) {
    std::vector<Tensor> inputs;
    while (inputs.size() < model.inputs().size()) inputs.push_back(data::read_npy(file(inputs.size())));
    const auto start = bench::Clock::now();
    outputs = is_eager ? model(inputs) : compiled(inputs);
    times.push_back(1e3 * bench::seconds_since(start));
  }
  fmt::print("{{\"ms\": {}, \"peak_mb\": {}}}\n", times, megabytes("VmHWM:") - before);
  const std::vector<float> last = outputs.at(0).to(DType::f32).to_vector<float>();
  std::ofstream(folder / "last.f32", std::ios::binary)
      .write(reinterpret_cast<const char*>(last.data()), static_cast<std::streamsize>(std::span(last).size_bytes()));
}

}  // namespace

int main(int argc, char** argv) {
  std::string model;
  std::string folder;
  bool is_eager = false;
  CLI::App app("Times an ONNX model on a series of inputs.", "spool-bench-onnx");
  app.add_option("model", model)->required();
  app.add_option("folder", folder)->required();
  app.add_flag("--eager", is_eager, "Run op by op, without compile");
  return support::run_program(app, argc, argv, [&] { run_calls(model, folder, is_eager); });
}
