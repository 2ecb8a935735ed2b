// spool-onnx: runs, describes and times ONNX models.

#include <fmt/ranges.h>
#include <spool/spool.h>

#include <algorithm>
#include <chrono>

#include "onnx/tool/stand_ins.h"
#include "tools/run_program.h"

using namespace spool;

namespace {

using Tensors = std::vector<Tensor>;

struct Settings {
  std::string model;
  std::vector<std::string> inputs;
  std::string out;
  std::string device = "auto";
  bool no_optimize = false;
  bool explain = false;
  std::vector<std::string> sizes;
  onnx::LoadOptions choices;
  double seconds = 3;
};

/// A model on its device, with its inputs.
class Session {
 public:
  Session(const Settings& settings, bool invents_inputs)
      : device_(Device::parse(settings.device)), model_(onnx::load(settings.model)), optimizes_(!settings.no_optimize) {
    model_.to(device_);
    for (const std::filesystem::path path : settings.inputs) {
      inputs_.push_back((path.extension() == ".npy" ? data::read_npy(path) : onnx::read_tensor(path)).to(device_));
    }
    if (!invents_inputs) return;
    for (const Tensor& input : onnx::tool::stand_ins(model_.inputs(), inputs_, settings.sizes))
      inputs_.push_back(input.to(device_));
  }

  Tensors run() {
    const NoGrad inference;
    Tensors outputs = optimizes_ ? compiled_(inputs_) : model_(inputs_);
    synchronize(device_);
    return outputs;
  }

  const onnx::Model& model() const { return model_; }
  const Tensors& inputs() const { return inputs_; }

 private:
  Device device_;
  onnx::Model model_;
  bool optimizes_;
  Tensors inputs_;
  Compiled<std::reference_wrapper<onnx::Model>> compiled_ = compile(std::ref(model_), {.plan_at_once = true});
};

void run(const Settings& settings) {
  Session session(settings, false);
  const Tensors outputs = session.run();
  std::filesystem::create_directories(settings.out);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    onnx::write_tensor(std::filesystem::path(settings.out) / fmt::format("output_{}.pb", index), outputs[index],
                       session.model().outputs()[index].name);
  }
}

void bench(const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  Session session(settings, true);
  const auto time = [&] {
    const auto start = Clock::now();
    session.run();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  double first = 0;
  try {
    first = time();
  } catch (const Error& error) {
    std::vector<std::string> shapes;
    for (const Tensor& input : session.inputs()) shapes.push_back(fmt::format("[{}]", fmt::join(input.shape(), ", ")));
    throw Error(fmt::format("{}\nThe inputs had the shapes {}; --size NAME=N and --size INPUT=AxB set others",
                            error.what(), fmt::join(shapes, ", ")));
  }
  std::vector<double> times;
  double total = 0;
  while (total < settings.seconds || times.size() < 3) total += times.emplace_back(time());
  std::ranges::sort(times);
  fmt::print("{{\"first_run_s\": {:.3g}, \"ms\": {:.4g}, \"runs\": {}}}\n", first, 1000 * times[times.size() / 2],
             times.size());
  if (!settings.explain) return;
  const Profiler profiler;
  session.run();
  fmt::print(stderr, "{}", profiler.table());
}

void info(const Settings& settings) {
  const onnx::ModelInfo model = onnx::inspect(settings.model, settings.choices);
  fmt::print("opset {}\n", model.opset);
  for (const onnx::ValueInfo& input : model.inputs) fmt::print("input {}: {}\n", input.name, input.type);
  for (const onnx::ValueInfo& output : model.outputs) fmt::print("output {}: {}\n", output.name, output.type);
  fmt::print("{} values in initializers\n", model.initializer_elements);
  for (const auto& [name, count] : model.operator_counts) fmt::print("{:7} {}\n", count, name);
  for (const std::string& missing : model.unsupported) fmt::print("unsupported: {}\n", missing);
  if (!model.refusal.empty()) throw Error(fmt::format("{} cannot be loaded: {}", settings.model, model.refusal));
  int64_t trained = 0;
  for (const onnx::ValueInfo& each : model.parameters) {
    fmt::print("parameter {}: {}\n", each.name, each.type);
    trained += Shape(*each.sizes).numel();
  }
  for (const onnx::ValueInfo& each : model.buffers) fmt::print("buffer {}: {}\n", each.name, each.type);
  fmt::print("{} values in {} tensors will train\n", trained, model.parameters.size());
}

void print_operators() {
  constexpr std::array kTreatments{"Imported directly", "Through ONNX's function body", "Refused"};
  fmt::print("| Operator | Treatment |\n|---|---|\n");
  for (const auto& [name, support] : onnx::operators())
    fmt::print("| {} | {} |\n", name, kTreatments.at(static_cast<int>(support)));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Runs, describes and times ONNX models.", "spool-onnx");
  app.require_subcommand(1);
  CLI::App* running = app.add_subcommand("run", "Writes a model's outputs as DIR/output_0.pb, ...");
  CLI::App* describing =
      app.add_subcommand("info", "Lists inputs, outputs, operators, what will train, and what Spool lacks");
  CLI::App* timing = app.add_subcommand("bench", "Prints the median time of inference, as JSON");
  app.add_subcommand("operators", "Prints how each ONNX operator is imported, as a Markdown table");
  for (CLI::App* command : {running, describing, timing}) command->add_option("model", settings.model)->required();
  for (CLI::App* command : {running, timing}) {
    command->add_option("inputs", settings.inputs, "In order, as .pb (TensorProto) or .npy");
    command->add_option("--device", settings.device, "auto, cpu, cuda or cuda:N");
    command->add_flag("--no-optimize", settings.no_optimize, "Run op by op, without compile");
  }
  running->add_option("--out", settings.out, "The folder for the outputs")->required();
  describing->add_option("--trained", settings.choices.trained, "A tensor or a module to train")
      ->allow_extra_args(false);
  describing->add_option("--not-trained", settings.choices.not_trained, "One not to train")->allow_extra_args(false);
  timing
      ->add_option("--size", settings.sizes,
                   "For the open sizes of inputs that are not given: AXIS=N, INPUT=AxBxC, or N for all others")
      ->allow_extra_args(false)
      ->delimiter(',');
  timing->add_option("--seconds", settings.seconds);
  timing->add_flag("--explain", settings.explain, "Also print a profile of one run");
  return support::run_program(app, argc, argv, [&] {
    if (*running) return run(settings);
    if (*timing) return bench(settings);
    *describing ? info(settings) : print_operators();
  });
}
