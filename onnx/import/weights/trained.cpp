#include "onnx/import/weights/trained.h"

#include <cmath>

#include "onnx/import/weights/contents.h"
#include "onnx/import/weights/names.h"

namespace spool::onnx::imported {
namespace {

bool is_used_as(const Stored& stored, Use use) { return (stored.use & use) != 0; }

/// These exporters give a model's parameters and buffers their own names, and nothing else such a name.
bool keeps_names(const Provenance& file) { return file.producer == "pytorch" || file.producer == "spool"; }

std::optional<bool> by_marks(const Stored& stored, const Provenance& file) {
  if (stored.doc_string == kParameter) return true;
  if (stored.doc_string == kBuffer || stored.doc_string == kNotTrained) return false;
  if (const auto mark = file.marks.find(stored.name); mark != file.marks.end()) return mark->second.is_parameter;
  if (file.producer == "spool" && !stored.is_node && stored.tensor.dim() > 0) return true;
  return std::nullopt;
}

/// Most single numbers are part of a formula, so one is trained only if something speaks for it.
bool is_learned_number(const Stored& stored, const Provenance& file) {
  if (is_generated(stored.name)) return false;
  if (names_a_parameter(stored.name) || is_used_as(stored, kLogarithm)) return true;
  if (!stored.is_node && stored.tensor.dim() > 0) return true;
  const auto number = stored.tensor.item<double>();
  const bool is_extreme = number != 0 && (std::abs(number) < 2e-5 || std::abs(number) >= 1e4);
  if (is_extreme || stored.name.find_first_of("/:") != std::string::npos) return false;
  // A round number is how a parameter starts, but also what a formula holds.
  const bool is_member = !stored.is_node && (keeps_names(file) || stored.name.find('.') != std::string::npos);
  if (is_round(number)) return is_member;
  return !is_from_formula(number) && (is_member || size_of(stored.tensor.dtype()) >= 4);
}

bool is_learned(const Stored& stored, const Provenance& file) {
  const auto& [name, tensor, use, doc_string, is_node] = stored;
  const bool is_learned_exponent =
      is_used_as(stored, kExponent) && keeps_names(file) && !is_node && !is_generated(name);
  if (!is_used_as(stored, kGradient) && !is_learned_exponent) return false;
  if (is_mask(tensor) || is_fixed_transform(tensor)) return false;
  if (is_used_as(stored, kAngle) && are_frequencies(tensor)) return false;
  // Where PyTorch has written the weights as initializers, the nodes hold what is not one.
  if (is_node && is_generated(name) && keeps_names(file) && file.has_real_initializers) return false;

  const bool is_bias = is_used_as(stored, kOffset) && is_vector(tensor) && tensor.numel() > 1;
  const bool is_embedding = is_used_as(stored, kTable) && !is_vector(tensor);
  if (is_used_as(stored, kLayer) || is_bias || is_embedding) return !names_a_literal(name) || !is_uniform(tensor);
  if (names_a_buffer(name)) return false;
  if (is_vector(tensor) && names_a_parameter(name)) return true;
  if (is_vector(tensor) && is_used_as(stored, kStandardizes)) return false;
  if (tensor.numel() == 1) return is_learned_number(stored, file);
  if (is_uniform(tensor)) return !is_node && !is_generated(name);
  return !is_regular(tensor) && (!names_a_literal(name) || tensor.numel() > 4);
}

}  // namespace

bool can_be_trained(const Stored& stored) {
  return is_floating(stored.tensor.dtype()) && !is_used_as(stored, kStatistic);
}

bool is_meant_to_be_trained(const Stored& stored, const Provenance& file) {
  if (!can_be_trained(stored)) return false;
  if (const std::optional<bool> marked = by_marks(stored, file)) return *marked;
  return stored.tensor.numel() > 0 && is_learned(stored, file);
}

}  // namespace spool::onnx::imported
