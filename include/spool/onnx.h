#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::onnx {

struct Input {
  std::string name;
  /// Names for the leading axes, which make them dynamic; "" leaves one fixed. Axes of one name have one size.
  std::vector<std::string> dynamic_axes = {};
};

/// The sizes for which the graph has to be right, on one dynamic axis. The model is not called at any other.
struct AxisRange {
  std::int64_t min = 1;
  std::optional<std::int64_t> max = std::nullopt;
  std::int64_t multiple_of = 1;
};

struct SaveOptions {
  std::vector<Input> inputs = {};         ///< By default "input_0", "input_1", ..., with fixed shapes.
  std::vector<std::string> outputs = {};  ///< By default "output_0", "output_1", ...
  int opset = 17;
  /// For a callable that is not itself a module: the module to put in eval mode and take parameter names from.
  nn::Module* module{};
  std::map<std::string, AxisRange> ranges = {};  ///< By the name of a dynamic axis.
};

/// The newest opset that `save` can write, with the libonnx that Spool was built on.
int newest_opset();

using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Runs `function` on the examples, traces it without kernels at thousands of other sizes of the dynamic axes, and
/// writes what it does as an ONNX file. Weights over 2 GB go into a second file, the path plus ".data". Throws, before
/// touching any file, if the function does something that the graph cannot express.
void save(const std::filesystem::path& path, const Function& function, const std::vector<Tensor>& examples,
          const SaveOptions& options = {});

/// An input or an output of a model.
struct ValueInfo {
  std::string name;
  std::string type;                           ///< Such as "f32 [batch, 3, 224, 224]".
  std::optional<DType> dtype = std::nullopt;  ///< Nothing if it is not a tensor of one of Spool's dtypes.
  /// -1 for a size that is not fixed; nothing if even the number of axes is not.
  std::optional<std::vector<std::int64_t>> sizes = std::nullopt;
  std::vector<std::string> axis_names = {};  ///< Of an input or an output; "" for an axis without one.
};

struct LoadOptions {
  /// Any values of the graph, in place of its own outputs, as for a new head. What they do not need is left out.
  std::vector<std::string> outputs = {};
  /// Tensors, or modules such as "encoder.layer.0", that are to be parameters whatever the file suggests. Of several
  /// names that cover a tensor, the most specific holds. A name that covers none is an error.
  std::vector<std::string> trained = {};
  std::vector<std::string> not_trained = {};  ///< The same for those that are not to be.
};

/// An ONNX graph that runs through Spool's ordinary ops. Its parameters are the tensors that its author would train,
/// under their names in the file; a name that an exporter made up goes below the module that uses it. It starts in eval
/// mode; after `train()`, BatchNormalization and Dropout train.
class Model : public nn::Module {
 public:
  struct Definition;

  /// Throws if an input has another dtype or a fixed size differs. An error within names its node.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  template <std::same_as<Tensor>... Inputs>
  std::vector<Tensor> operator()(const Inputs&... inputs) const {
    return (*this)(std::vector<Tensor>{inputs...});
  }

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  std::int64_t opset() const;

  /// Writes the graph as it was loaded, in its own opset, with the current weights.
  void save(const std::filesystem::path& path) const;

 private:
  friend Model load(const std::filesystem::path& path, const LoadOptions& options);

  Model(std::shared_ptr<const Definition> definition, nn::Module&& tree, std::vector<const Tensor*> weights);

  std::shared_ptr<const Definition> definition_;
  std::vector<const Tensor*> weights_;
  std::shared_ptr<const void> earlier_layout_;  ///< Lets the states that earlier versions stored load.
};

/// Throws if the file is damaged, or with a list of all the operators and attributes in it that Spool lacks.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});

struct ModelInfo {
  std::int64_t opset = 0;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::int64_t initializer_elements = 0;
  std::map<std::string, std::int64_t> operator_counts;
  std::vector<std::string> unsupported;
  std::string refusal;  ///< Why `load` would throw; empty if it would not.
  /// What the loaded model would train, and what else it would have in its state.
  std::vector<ValueInfo> parameters;
  std::vector<ValueInfo> buffers;
};

/// Describes a model, also one that `load` would refuse for its operators.
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options = {});

/// How `load` treats an operator.
enum class Support : std::uint8_t { direct, by_function, none };

/// Every operator that the libonnx which Spool was built on knows, and those of ONNX Runtime that Spool imports.
std::map<std::string, Support> operators();

/// A file that holds one TensorProto, as in ONNX's test data.
Tensor read_tensor(const std::filesystem::path& path);
void write_tensor(const std::filesystem::path& path, const Tensor& tensor, const std::string& name = "");

namespace detail {

/// Takes a tensor, a vector, tuple or array of results, or a recurrent layer's result.
template <class Result>
void append_outputs(const Result& result, std::vector<Tensor>& outputs) {
  if constexpr (std::same_as<Result, Tensor>) {
    outputs.push_back(result);
  } else if constexpr (requires { result.begin(); }) {
    for (const auto& each : result) append_outputs(each, outputs);
  } else if constexpr (requires { result.output; }) {
    append_outputs(result.output, outputs);
    outputs.push_back(result.h);
    if constexpr (requires { result.c; }) outputs.push_back(result.c);
  } else {
    std::apply([&](const auto&... each) { (append_outputs(each, outputs), ...); }, result);
  }
}

template <class Callable>
nn::Module* module_of(Callable& model, nn::Module* otherwise) {
  if constexpr (std::derived_from<Callable, nn::Module>) return &model;
  return otherwise;
}

}  // namespace detail

/// The same for a module or any callable that takes the examples as its arguments. A module is exported in eval mode,
/// and each submodule's mode is put back afterwards.
template <class Callable, std::size_t kCount>
void save(const std::filesystem::path& path, Callable&& model, const Tensor (&examples)[kCount],
          const SaveOptions& options = {}) {
  SaveOptions completed = options;
  completed.module = detail::module_of(model, options.module);
  const Function function = [&](const std::vector<Tensor>& inputs) {
    std::array<Tensor, kCount> arguments;
    for (std::size_t index = 0; index < kCount; ++index) arguments[index] = inputs[index];
    std::vector<Tensor> outputs;
    detail::append_outputs(std::apply(model, arguments), outputs);
    return outputs;
  };
  save(path, function, std::vector<Tensor>(examples, examples + kCount), completed);
}

}  // namespace spool::onnx
#pragma GCC visibility pop
