#include "onnx/import/weights/names.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/import/weights/torch_marks.h"

namespace spool::onnx::imported {
namespace {

Strings words_of(std::string_view name) { return pieces(name, "._/:@#- 0123456789"); }

bool has_any(const Strings& words, std::initializer_list<std::string_view> wanted) {
  return std::ranges::find_first_of(words, wanted) != words.end();
}

/// Of the last part that is not just a number.
Strings last_words(std::string_view name) {
  Strings words;
  for (const std::string& part : pieces(name, "./")) {
    if (!words_of(part).empty()) words = words_of(part);
  }
  return words;
}

/// PyTorch's older exporter names a node "/layer1/layer1.0/conv/Conv" for the module "layer1.0.conv".
Strings scope_of(const proto::NodeProto& node) {
  if (!node.name().starts_with('/')) return pieces(recorded_module(node), ".");
  const Strings calls = pieces(node.name(), "/");
  Strings scope;
  for (std::size_t index = 0; index + 1 < calls.size(); ++index) {
    const bool repeats = index > 0 && is_within(calls[index], calls[index - 1]) && calls[index] != calls[index - 1];
    const Strings parts = pieces(calls[index].substr(repeats ? calls[index - 1].size() : 0), ".");
    scope.insert(scope.end(), parts.begin(), parts.end());
  }
  return scope;
}

void note_readers(const proto::GraphProto& graph, std::unordered_map<std::string, const proto::NodeProto*>& readers) {
  for (const proto::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) readers.emplace(input, &node);
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) note_readers(attribute.g(), readers);
    }
  }
}

}  // namespace

Strings pieces(std::string_view text, std::string_view separators) {
  Strings parts;
  for (std::size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, start);
    parts.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return parts;
}

bool names_a_literal(std::string_view name) {
  const Strings words = last_words(name);
  return words == Strings{"val"} || words == Strings{"numbers"} ||
         (has_any(words, {"Const", "Constant", "ConstantOfShape", "const", "constant", "scalar"}) &&
          !has_any(words, {"fold"}));
}

bool is_generated(std::string_view name) {
  return names_a_literal(name) || words_of(name).empty() || name.starts_with("onnx::") || name.starts_with("_v_") ||
         name.starts_with("const_fold") || (name.starts_with('/') && has_any(last_words(name), {"output"}));
}

bool names_a_parameter(std::string_view name) {
  const Strings words = last_words(name);
  return has_any(words, {"beta", "bias", "gamma", "kernel", "logit", "temperature", "w", "weight", "weights"}) ||
         (words == Strings{"b"} && name.find('.') != std::string_view::npos);
}

bool names_a_buffer(std::string_view name) {
  const Strings words = last_words(name);
  return !names_a_parameter(name) && !has_any(words, {"log"}) &&
         has_any(words, {"buffer", "eps", "epsilon", "mean", "moving", "running", "std"});
}

bool is_within(std::string_view name, std::string_view scope) {
  return name.starts_with(scope) && (name.size() == scope.size() || name[scope.size()] == '.');
}

std::unordered_map<std::string, std::string> find_modules(const proto::GraphProto& graph, const Strings& names) {
  std::unordered_map<std::string, const proto::NodeProto*> readers;
  note_readers(graph, readers);
  const auto scope_for = [&](const std::string& name) {
    return readers.contains(name) ? scope_of(*readers.at(name)) : Strings();
  };

  // Nodes' names follow the calls, which may skip a module. The weights that have kept their names show where.
  std::map<Strings, Strings> by_scope;
  for (const std::string& name : names) {
    Strings module = pieces(name, ".");
    if (is_generated(name) || module.empty()) continue;
    module.pop_back();
    for (Strings scope = scope_for(name); !scope.empty() && !module.empty() && scope.back() == module.back();
         scope.pop_back(), module.pop_back()) {
      by_scope.emplace(scope, module);
    }
  }

  std::unordered_map<std::string, std::string> modules;
  for (const std::string& name : names) {
    const Strings scope = scope_for(name);
    Strings known = scope;
    while (!known.empty() && !by_scope.contains(known)) known.pop_back();
    Strings module = known.empty() ? known : by_scope.at(known);
    module.insert(module.end(), scope.begin() + std::ssize(known), scope.end());
    if (!module.empty()) modules.emplace(name, fmt::to_string(fmt::join(module, ".")));
  }
  return modules;
}

}  // namespace spool::onnx::imported
