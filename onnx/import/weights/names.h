#pragma once

#include <unordered_map>

#include "onnx/import/definition.h"

// What the names in a file say about a tensor, and about the module that it belongs to.

namespace spool::onnx::imported {

/// The parts of a text between any of the separators, without empty ones.
Strings pieces(std::string_view text, std::string_view separators);

/// An exporter's name for a number or a tensor in the model's code, such as "/fc/Constant_output_0".
bool names_a_literal(std::string_view name);

/// That, or any other name that an exporter has made up, such as "onnx::MatMul_787".
bool is_generated(std::string_view name);

/// Its last part is one such as "weight" or "gamma".
bool names_a_parameter(std::string_view name);

/// Its last part is one such as "running_var" or "eps".
bool names_a_buffer(std::string_view name);

/// Whether a dotted name is `scope`, or lies below it.
bool is_within(std::string_view name, std::string_view scope);

/// For each of `names` whose first reader tells it, the dotted name of the module that it belongs to.
std::unordered_map<std::string, std::string> find_modules(const proto::GraphProto& graph, const Strings& names);

}  // namespace spool::onnx::imported
