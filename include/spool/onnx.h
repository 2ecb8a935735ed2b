#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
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

struct SaveOptions {
  std::vector<Input> inputs = {};         ///< By default "input_0", "input_1", ..., with fixed shapes.
  std::vector<std::string> outputs = {};  ///< By default "output_0", "output_1", ...
  int opset = 17;
  /// For a callable that is not itself a module: the module to put in eval mode and take parameter names from.
  nn::Module* module = nullptr;
};

/// The newest opset that `save` can write, with the libonnx that Spool was built on.
int newest_opset();

using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Runs `function` on the examples, and at other sizes of each dynamic axis, and writes what it does as an ONNX file.
/// Weights over 2 GB go into a second file, the path plus ".data". Throws, before touching any file, if the function
/// does something that the graph cannot express.
void save(const std::filesystem::path& path, const Function& function, const std::vector<Tensor>& examples,
          const SaveOptions& options = {});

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

template <class Model>
nn::Module* module_of(Model& model, nn::Module* otherwise) {
  if constexpr (std::derived_from<Model, nn::Module>) return &model;
  return otherwise;
}

}  // namespace detail

/// The same for a module or any callable that takes the examples as its arguments. A module is exported in eval mode,
/// and each submodule's mode is put back afterwards.
template <class Model, std::size_t kCount>
void save(const std::filesystem::path& path, Model&& model, const Tensor (&examples)[kCount],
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
