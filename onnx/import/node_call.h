#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnx/import/derived_weights.h"
#include "spool/onnx.h"
#include "src/dispatch/lazy_mode.h"
#include "src/dispatch/op.h"

// What the importer of an operator is given, and what it gives back. None of this knows protobuf.

namespace spool::onnx::imported {

using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;
using Strings = std::vector<std::string>;

/// A value of a graph: a tensor, a sequence of them, or neither, as for an input that is left out.
struct Datum {
  Tensor tensor = {};
  std::shared_ptr<const Tensors> sequence = nullptr;
  /// It comes from sizes and constants alone. Such values are computed at once, on the CPU, so that reading them does
  /// not wait for a device or cut a compiled function in two.
  bool on_host = false;

  bool is_present() const { return tensor.defined() || sequence != nullptr; }
};

struct Results : std::vector<Datum> {
  Results(std::vector<Datum> data) : vector(std::move(data)) {}
  Results(Datum datum) : vector{std::move(datum)} {}
  Results(Tensor tensor) : vector{{std::move(tensor)}} {}
  Results(const Tensors& tensors) {
    for (const Tensor& tensor : tensors) push_back({tensor});
  }
};

struct Graph;
struct Frame;

using AttributeValue =
    std::variant<int64_t, double, std::string, Integers, Reals, Strings, Tensor, std::shared_ptr<const Graph>>;
using AttributeMap = std::map<std::string, AttributeValue, std::less<>>;

/// One run of a node. Whatever is missing or of the wrong kind throws.
struct NodeCall {
  std::string_view type;
  int64_t opset;
  const AttributeMap& attributes;
  std::span<const int> output_slots;
  std::vector<Datum> inputs;
  Device device;  ///< Where it computes.
  bool is_training;
  const Frame& frame;
  DerivedWeights& derived_weights;

  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(output_slots.size()); }
  bool has(int input) const { return input < input_count() && inputs[input].is_present(); }
  bool wants(int output) const { return output < output_count() && output_slots[output] >= 0; }

  // Inputs, on the device.

  Tensor operator[](int input) const;
  Tensor optional(int input) const { return has(input) ? (*this)[input] : Tensor(); }
  Tensors all_from(int first) const;
  const Tensors& sequence(int input) const;

  /// A plain number if the input is a scalar on the host.
  Operand operand(int input) const;

  // Inputs, read on the host.

  Integers integers(int input) const { return read(input, &Tensor::to_vector<int64_t>); }
  Reals reals(int input) const { return read(input, &Tensor::to_vector<double>); }
  int64_t integer(int input) const { return read(input, &Tensor::item<int64_t>); }
  double real(int input) const { return read(input, &Tensor::item<double>); }

  template <class Values>
  Values read(int input, Values (Tensor::*get)() const) const {
    const Tensor& tensor = where_it_is(input);
    // A value on the host has been computed, so what is deferred need not run.
    const LazyMode::Scope scope(inputs[input].on_host ? nullptr : LazyMode::active());
    return (tensor.*get)();
  }

  const Tensor& where_it_is(int input) const;

  // Attributes.

  bool has(std::string_view name) const { return attributes.contains(name); }

  template <class T>
  const T& get(std::string_view name) const {
    const auto found = attributes.find(name);
    if (found == attributes.end() || !std::holds_alternative<T>(found->second))
      fail("attribute", "{} is missing, or of the wrong type", name);
    return std::get<T>(found->second);
  }

  int64_t integer(std::string_view name, int64_t otherwise) const { return has(name) ? get<int64_t>(name) : otherwise; }
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise) const { return has(name) ? get<double>(name) : otherwise; }
  Integers integers(std::string_view name, const Integers& otherwise) const {
    return has(name) ? get<Integers>(name) : otherwise;
  }
  DType dtype(std::string_view name, std::optional<DType> otherwise) const;

  /// The attribute "axis", resolved.
  int axis(int64_t otherwise, int rank) const { return resolve_axis("attribute", integer("axis", otherwise), rank); }

  /// The position of a text attribute among its possible values, of which the first is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> values) const;

  /// A list that is an attribute in older opsets and an input in newer ones; empty if it is neither.
  Integers list(std::string_view name, int input) const { return has(input) ? integers(input) : integers(name, {}); }

  /// Runs a graph attribute, which can see the values around the node.
  std::vector<Datum> run(std::string_view name, std::vector<Datum> arguments) const;
  const std::vector<ValueInfo>& outputs_of(std::string_view name) const;

  /// The first result of another operator on these operands, with this node's attributes.
  Tensor run_as(std::string_view other, const Tensors& operands) const;
};

struct Importer {
  /// The attributes that it handles, between spaces. A node with any other is refused.
  std::string_view attributes;
  std::function<Results(const NodeCall&)> run;
  /// Optional: the calls that it is for. The others go through the operator's function body.
  bool (*applies)(const NodeCall&) = nullptr;
};

using Importers = std::map<std::string_view, Importer>;

/// All importers, by the operator's name.
const Importers& importers();

// By family, each in a file under operators/.
Importers control_importers();
Importers convolution_importers();
Importers creation_importers();
Importers deformable_importers();
Importers detection_importers();
Importers elementwise_importers();
Importers indexing_importers();
Importers network_importers();
Importers quantization_importers();
Importers recurrent_importers();
Importers reduction_importers();
Importers resampling_importers();
Importers sequence_importers();
Importers shape_importers();
Importers signal_importers();
// ONNX Runtime's own operators, which its optimizer and its quantizer write.
Importers runtime_attention_importers();
Importers runtime_fused_importers();
Importers runtime_quantized_importers();

/// Throws "cause" unless a condition on a node's operands holds.
template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> cause, Arguments&&... arguments) {
  if (!holds) throw Error(fmt::format(cause, std::forward<Arguments>(arguments)...));
}

}  // namespace spool::onnx::imported
