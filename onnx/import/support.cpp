#include <onnx/defs/schema.h>

#include <algorithm>

#include "onnx/import/definition.h"

// What Spool can run: operators with an importer, and those that libonnx or the model defines as functions.

namespace spool::onnx {
namespace imported {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

const proto::OpSchema* schema_for(const proto::NodeProto& node, const Opsets& opsets) {
  const std::string domain = domain_of(node.domain());
  const auto& known = proto::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  if (!opsets.contains(domain) || !known.contains(domain)) return nullptr;
  const int64_t version = opsets.at(domain);
  require(version >= 1 && version <= known.at(domain).second,
          "it has opset {}, and this build's libonnx knows up to {}", version, known.at(domain).second);
  return proto::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(version), domain);
}

bool is_function(const proto::OpSchema& schema) { return schema.HasFunction() || schema.HasContextDependentFunction(); }

/// ONNX Runtime has a domain of its own, but writes two normalizations in ONNX's domain, at any opset.
bool is_of_onnx_runtime(std::string_view key) {
  return key.starts_with("com.microsoft.") || key == "LayerNormalization" || key == "SimplifiedLayerNormalization";
}

/// Newer libonnx may have an operator's body only for later opsets than the operator's own.
template <class Schema>
bool build_body(const Schema& schema, const proto::FunctionBodyBuildContext& context, proto::FunctionProto& body) {
  if constexpr (requires { schema.function_opset_versions(); }) {
    if (const auto versions = schema.context_dependent_function_opset_versions(); !versions.empty()) {
      return schema.BuildContextDependentFunction(context, body, versions.front());
    }
    body = *schema.GetFunction(schema.function_opset_versions().front());
  } else {
    if (schema.HasContextDependentFunction()) return schema.BuildContextDependentFunction(context, body);
    body = *schema.GetFunction();
  }
  return true;
}

proto::TypeProto type_of(const Datum& datum, bool with_sizes) {
  proto::TypeProto type;
  if (datum.sequence) {
    *type.mutable_sequence_type()->mutable_elem_type() =
        datum.sequence->empty() ? proto::TypeProto() : type_of({datum.sequence->front()}, false);
  } else if (datum.tensor.defined()) {
    type.mutable_tensor_type()->set_elem_type(static_cast<int>(element_type(datum.tensor.dtype())));
    proto::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
    for (const int64_t size : datum.tensor.shape()) {
      auto& dim = *shape.add_dim();
      if (with_sizes) dim.set_dim_value(size);
    }
  }
  return type;
}

/// Puts the caller's attributes where the body refers to them, and drops references to those that it lacks.
void bind_attributes(Nodes& nodes, const std::map<std::string, const proto::AttributeProto*>& given) {
  for (proto::NodeProto& node : nodes) {
    google::protobuf::RepeatedPtrField<proto::AttributeProto> bound;
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) bind_attributes(*attribute.mutable_g()->mutable_node(), given);
      if (attribute.ref_attr_name().empty()) {
        bound.Add(std::move(attribute));
      } else if (const auto found = given.find(attribute.ref_attr_name()); found != given.end()) {
        proto::AttributeProto& copy = *bound.Add() = *found->second;
        copy.set_name(attribute.name());
      }
    }
    node.mutable_attribute()->Swap(&bound);
  }
}

template <class Function>
void add_defaults(const Function& function, std::map<std::string, const proto::AttributeProto*>& given) {
  if constexpr (requires { function.attribute_proto(); }) {
    for (const proto::AttributeProto& attribute : function.attribute_proto())
      given.emplace(attribute.name(), &attribute);
  }
}

class Surveyor {
 public:
  Surveyor(const proto::ModelProto& model, ModelInfo& info) : functions_(functions_of(model)), info_(info) {}

  struct Extent {
    int64_t nodes = 0;
    int depth = 0;
  };

  /// What the nodes come to once every call of a local function is replaced by its body.
  Extent visit(const Nodes& nodes, const Opsets& opsets, int depth) {
    constexpr int64_t kMostNodes = 10'000'000;
    require(depth <= kDeepestNesting, "graphs and functions nest more than {} deep, or a function calls itself",
            kDeepestNesting);
    Extent total;
    const auto include = [&](Extent inner) {
      total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
    };
    for (const proto::NodeProto& node : nodes) {
      const std::string key = function_key(node);
      ++info_.operator_counts[key];
      ++total.nodes;
      if (const auto local = functions_.find(key); local == functions_.end()) {
        check(node, key, opsets);
      } else {
        if (!extents_.contains(key))
          extents_.emplace(key, visit(local->second->node(), with_own(opsets, *local->second), depth + 1));
        include(extents_.at(key));
      }
      for (const proto::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) include(visit(attribute.g().node(), opsets, depth + 1));
      }
      require(total.nodes <= kMostNodes && total.depth <= kDeepestNesting,
              "its functions expand to more than {} nodes, or nest more than {} deep", kMostNodes, kDeepestNesting);
    }
    return total;
  }

 private:
  static Opsets with_own(const Opsets& outer, const proto::FunctionProto& function) {
    Opsets opsets = opsets_of(function.opset_import());
    opsets.insert(outer.begin(), outer.end());
    return opsets;
  }

  void check(const proto::NodeProto& node, const std::string& key, const Opsets& opsets) {
    const proto::OpSchema* schema = schema_for(node, opsets);
    const auto importer = importers().find(key);
    const bool is_known = importer != importers().end() ? schema != nullptr || is_of_onnx_runtime(key)
                                                        : schema != nullptr && is_function(*schema);
    if (!is_known) return lack(key, node);
    const auto is_reference = [](const proto::AttributeProto& each) { return !each.ref_attr_name().empty(); };
    try {
      if (schema != nullptr && !schema->Deprecated() && std::ranges::none_of(node.attribute(), is_reference))
        schema->Verify(node);
    } catch (const std::exception& error) {
      fail(label_of(node), "{}", error.what());
    }
    if (importer == importers().end()) return;
    const std::string handled = fmt::format(" {} ", importer->second.attributes);
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (handled.find(" " + attribute.name() + " ") == std::string::npos)
        lack(key + " with the attribute " + attribute.name(), node);
    }
  }

  void lack(const std::string& what, const proto::NodeProto& node) {
    if (lacking_.insert(what).second)
      info_.unsupported.push_back(fmt::format("{:.200}, as in {}", what, label_of(node)));
  }

  Functions functions_;
  ModelInfo& info_;
  std::map<std::string, Extent> extents_;
  std::set<std::string> lacking_;
};

}  // namespace

void survey(const proto::ModelProto& model, ModelInfo& info) {
  Surveyor(model, info).visit(model.graph().node(), opsets_of(model.opset_import()), 0);
}

std::optional<proto::FunctionProto> function_body(const proto::NodeProto& node, const Opsets& opsets,
                                                  const Functions& functions, std::span<const Datum> inputs,
                                                  bool with_sizes) {
  std::map<std::string, const proto::AttributeProto*> given;
  for (const proto::AttributeProto& attribute : node.attribute()) given.emplace(attribute.name(), &attribute);
  proto::FunctionProto body;
  if (const auto local = functions.find(function_key(node)); local != functions.end()) {
    body = *local->second;
    add_defaults(*local->second, given);
  } else {
    const proto::OpSchema* schema = schema_for(node, opsets);
    if (schema == nullptr || !is_function(*schema)) return std::nullopt;
    std::vector<proto::TypeProto> types;
    for (const Datum& input : inputs) types.push_back(type_of(input, with_sizes));
    if (!build_body(*schema, proto::FunctionBodyBuildContextImpl(node, types), body)) return std::nullopt;
    for (const auto& [name, attribute] : schema->attributes()) {
      if (attribute.default_value.has_type()) given.emplace(name, &attribute.default_value);
    }
  }
  bind_attributes(*body.mutable_node(), given);
  return body;
}

}  // namespace imported

std::map<std::string, Support> operators() {
  std::map<std::string, Support> all;
  for (const proto::OpSchema& schema : proto::OpSchemaRegistry::get_all_schemas()) {
    const std::string key = (schema.domain().empty() ? "" : schema.domain() + ".") + schema.Name();
    all[key] = imported::is_function(schema) ? Support::by_function : Support::none;
    if (imported::importers().contains(key)) all[key] = Support::direct;
  }
  for (const auto& [key, importer] : imported::importers()) {
    if (imported::is_of_onnx_runtime(key)) all[std::string(key)] = Support::direct;
  }
  return all;
}

}  // namespace spool::onnx
