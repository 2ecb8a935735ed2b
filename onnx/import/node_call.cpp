#include "onnx/import/node_call.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/element_type.h"
#include "onnx/import/interpreter.h"

namespace spool::onnx::imported {

const Tensor& NodeCall::where_it_is(int input) const {
  require(has(input) && inputs[input].tensor.defined(), "input {} is missing, or is not a tensor", input);
  return inputs[input].tensor;
}

Tensor NodeCall::operator[](int input) const {
  const Tensor& tensor = where_it_is(input);
  return inputs[input].on_host ? moved(tensor, device) : tensor;
}

Tensors NodeCall::all_from(int first) const {
  Tensors tensors;
  for (int input = first; input < input_count(); ++input) tensors.push_back((*this)[input]);
  return tensors;
}

const Tensors& NodeCall::sequence(int input) const {
  require(has(input) && inputs[input].sequence != nullptr, "input {} is not a sequence", input);
  return *inputs[input].sequence;
}

Operand NodeCall::operand(int input) const {
  const Tensor& tensor = where_it_is(input);
  if (!inputs[input].on_host || tensor.dim() > 0) return (*this)[input];
  if (tensor.dtype() == DType::boolean) return integer(input) != 0;
  return is_floating(tensor.dtype()) ? Operand(real(input)) : Operand(integer(input));
}

DType NodeCall::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  const std::optional<DType> given = dtype_for(get<int64_t>(name));
  require(given.has_value(), "Spool has no dtype for the element type {}", get<int64_t>(name));
  return *given;
}

int NodeCall::choice(std::string_view name, std::initializer_list<std::string_view> values) const {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(values, get<std::string>(name));
  require(found != values.end(), "{} is \"{:.40}\", but must be one of {}", name, get<std::string>(name),
          fmt::join(values.begin(), values.end(), ", "));
  return static_cast<int>(found - values.begin());
}

std::vector<Datum> NodeCall::run(std::string_view name, std::vector<Datum> arguments) const {
  return run_graph(*get<std::shared_ptr<const Graph>>(name), std::move(arguments), frame);
}

const std::vector<ValueInfo>& NodeCall::outputs_of(std::string_view name) const {
  return get<std::shared_ptr<const Graph>>(name)->output_info;
}

Tensor NodeCall::run_as(std::string_view other, const Tensors& operands) const {
  NodeCall call = *this;
  call.type = other;
  call.inputs = Results(operands);
  return importers().at(other).run(call).at(0).tensor;
}

const Importers& importers() {
  static const Importers& all = *new Importers([] {
    Importers merged;
    for (const auto family :
         {control_importers, convolution_importers, creation_importers, deformable_importers, detection_importers,
          elementwise_importers, indexing_importers, network_importers, quantization_importers, recurrent_importers,
          reduction_importers, resampling_importers, sequence_importers, shape_importers, signal_importers,
          runtime_attention_importers, runtime_fused_importers, runtime_quantized_importers}) {
      merged.merge(family());
    }
    return merged;
  }());
  return all;
}

}  // namespace spool::onnx::imported
