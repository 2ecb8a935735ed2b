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
#include <utility>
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
class Model : public nn::Hookable {
 public:
  struct Definition;

  /// Throws if an input has another dtype or a fixed size differs. An error within names its node. Hooks see the first
  /// input and the first output.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  template <std::same_as<Tensor>... Inputs>
  std::vector<Tensor> operator()(const Inputs&... inputs) const {
    return (*this)(std::vector<Tensor>{inputs...});
  }

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  std::int64_t opset() const;

  /// Writes the graph as it was loaded, in its own opset, with the current weights. Parametrized ones are merged.
  void save(const std::filesystem::path& path) const;

 private:
  friend Model load(const std::filesystem::path& path, const LoadOptions& options);

  /// Declares the weights under their dotted names, in the order that the graph takes them.
  Model(std::shared_ptr<const Definition> definition, const StateDict& weights);

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;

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

/// Takes a tensor, a vector, tuple or array of results, or one of the structs that Spool's layers and ops return.
template <class Result>
void append_outputs(const Result& result, std::vector<Tensor>& outputs) {
  const auto append = [&](const auto&... parts) { (append_outputs(parts, outputs), ...); };
  if constexpr (std::same_as<Result, Tensor>) {
    outputs.push_back(result);
  } else if constexpr (requires { result.begin(); }) {
    for (const auto& each : result) append(each);
  } else if constexpr (requires { result.h; }) {
    if constexpr (requires { result.output; }) append(result.output);
    append(result.h);
    if constexpr (requires { result.c; }) append(result.c);
  } else if constexpr (requires { result.output, result.weights; }) {
    append(result.output, result.weights);
  } else if constexpr (requires { result.values, result.indices; }) {
    append(result.values, result.indices);
  } else if constexpr (requires { std::tuple_size<Result>::value; }) {
    std::apply(append, result);
  } else {
    static_assert(
        sizeof(Result) == 0,
        "onnx::save: the model must return a Tensor, or a vector, tuple or array of them; wrap it in a lambda "
        "that does, and name the module in the options");
  }
}

template <class Callable, std::size_t... kIndex>
Function with_arguments(Callable& model, std::index_sequence<kIndex...> /*positions*/) {
  if constexpr (!std::is_invocable_v<Callable&, std::tuple_element_t<kIndex * 0, std::tuple<Tensor&>>...>) {
    static_assert(sizeof(Callable*) == 0,
                  "onnx::save: the model cannot be called with these examples; give one Tensor for each of its "
                  "arguments, or wrap it in a lambda that takes only tensors, and name the module in the options");
    return nullptr;
  } else {
    return [&model](const std::vector<Tensor>& inputs) {
      std::array arguments{inputs[kIndex]...};
      std::vector<Tensor> outputs;
      if constexpr (std::is_void_v<decltype(model(arguments[kIndex]...))>) {
        static_assert(sizeof(Callable*) == 0, "onnx::save: the model returns nothing, so it has no output to export");
      } else {
        append_outputs(model(arguments[kIndex]...), outputs);
      }
      return outputs;
    };
  }
}

template <std::size_t kCount, class Callable>
// NOLINTNEXTLINE(performance-unnecessary-value-param): the options are changed for a module.
void save_callable(const std::filesystem::path& path, Callable& model, const Tensor* examples, SaveOptions options) {
  constexpr bool kIsModule = std::derived_from<std::remove_const_t<Callable>, nn::Module>;
  if constexpr (kIsModule && std::is_const_v<Callable>) {
    static_assert(sizeof(Callable*) == 0,
                  "onnx::save: the module cannot be const, since it is put in eval mode meanwhile");
  } else {
    if constexpr (kIsModule) options.module = &model;
    save(path, with_arguments(model, std::make_index_sequence<kCount>()),
         std::vector<Tensor>(examples, examples + kCount), options);
  }
}

}  // namespace detail

/// The same for a module or any callable that takes the examples as its arguments. A module is exported in eval mode,
/// and each submodule's mode is put back afterwards.
template <class Callable, std::size_t kCount>
void save(const std::filesystem::path& path, Callable&& model, const Tensor (&examples)[kCount],
          const SaveOptions& options = {}) {
  detail::save_callable<kCount>(path, model, examples, options);
}

/// The same for one example without braces, or for a module that takes a vector of them.
template <class Callable, class Examples>
  requires(!std::is_array_v<Examples> &&
           (!std::same_as<Examples, std::vector<Tensor>> ||
            std::derived_from<std::remove_cvref_t<Callable>, nn::Module> || !std::is_convertible_v<Callable, Function>))
void save(const std::filesystem::path& path, Callable&& model, const Examples& examples, SaveOptions options = {}) {
  if constexpr (std::same_as<Examples, Tensor>) {
    detail::save_callable<1>(path, model, &examples, std::move(options));
  } else if constexpr (std::same_as<Examples, std::vector<Tensor>> && std::is_convertible_v<Callable&, Function> &&
                       std::is_convertible_v<std::remove_reference_t<Callable>*, nn::Module*>) {
    options.module = &model;
    save(path, Function(std::ref(model)), examples, options);
  } else {
    static_assert(sizeof(Examples) == 0,
                  "onnx::save: list the examples in braces, as in save(path, model, {x, y}); only a function from a "
                  "vector of tensors to a vector of tensors takes them as a vector");
  }
}

}  // namespace spool::onnx
#pragma GCC visibility pop
