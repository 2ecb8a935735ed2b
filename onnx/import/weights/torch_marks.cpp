#include "onnx/import/weights/torch_marks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "onnx/import/weights/names.h"
#include "spool/ops/creation.h"

namespace spool::onnx::imported {
namespace {

constexpr std::string_view kKind = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr std::string_view kFoldedFrom = "pkg.onnxscript.optimizer.folded_from";

/// An entry of `metadata_props`, or "". Older libonnx lacks that field but keeps its bytes, among those of field number
/// `field` of the message.
template <class Message>
std::string metadata(const Message& message, int field, std::string_view key) {
  if constexpr (requires { message.metadata_props(); }) {
    const auto found = std::ranges::find(message.metadata_props(), key, &proto::StringStringEntryProto::key);
    return found == message.metadata_props().end() ? "" : found->value();
  } else {
    const auto& unknown = message.unknown_fields();
    for (int index = 0; index < unknown.field_count(); ++index) {
      const auto& each = unknown.field(index);
      proto::StringStringEntryProto entry;
      if (each.number() == field && each.type() == each.TYPE_LENGTH_DELIMITED &&
          entry.ParseFromString(each.length_delimited()) && entry.key() == key) {
        return entry.value();
      }
    }
    return "";
  }
}

std::string metadata(const proto::ValueInfoProto& value, std::string_view key) { return metadata(value, 4, key); }
std::string metadata(const proto::NodeProto& node, std::string_view key) { return metadata(node, 9, key); }
std::string metadata(const proto::GraphProto& graph, std::string_view key) { return metadata(graph, 16, key); }

/// The strings of a text such as "['a', 'b']".
Strings strings_in(std::string_view text) {
  Strings strings;
  for (std::size_t open = text.find('\''); open != std::string_view::npos;) {
    const std::size_t close = text.find('\'', open + 1);
    if (close == std::string_view::npos) break;
    strings.emplace_back(text.substr(open + 1, close - open - 1));
    open = text.find('\'', close + 1);
  }
  return strings;
}

/// A parameter, a buffer or a constant of the model.
struct Member {
  std::string name;
  bool is_parameter = false;
};

/// By their names in the traced program, from lines such as "p_fc_bias: PARAMETER target='fc.bias'".
std::unordered_map<std::string, Member> members_of(const proto::GraphProto& graph) {
  std::unordered_map<std::string, Member> members;
  for (const std::string& line : pieces(metadata(graph, "pkg.torch.export.ExportedProgram.graph_signature"), "\n")) {
    const Strings words = pieces(line, ": ");
    if (words.size() >= 3 && words[2].starts_with("target=") && !strings_in(line).empty())
      members.emplace(words[0], Member{strings_in(line)[0], words[1] == "PARAMETER"});
  }
  return members;
}

struct Invertible {
  const char* name;  ///< In PyTorch.
  const char* type;  ///< In ONNX.
  double (*inverse)(double);
};

/// A value is named after the function that gave it, as "exp" or "exp_1" is.
const Invertible* function_that_gave(const std::string& value) {
  static constexpr std::array kFunctions{
      Invertible{"exp", "Exp", [](double y) { return std::log(y); }},
      Invertible{"sigmoid", "Sigmoid", [](double y) { return std::log(y / (1 - y)); }},
      Invertible{"tanh", "Tanh", [](double y) { return std::atanh(y); }},
  };
  for (const Invertible& function : kFunctions) {
    if (pieces(value, "_0123456789") == Strings{function.name}) return &function;
  }
  return nullptr;
}

class Restorer {
 public:
  Restorer(proto::GraphProto& graph, Marks& marks, Copies& copies)
      : graph_(graph), marks_(marks), copies_(copies), members_(members_of(graph)) {
    for (const proto::ValueInfoProto& value : graph.value_info()) {
      if (!metadata(value, kKind).empty()) untouched_.insert(value.name());
      for (const std::string& source : strings_in(metadata(value, kFoldedFrom))) folded_.insert(source);
    }
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) stored_.emplace(tensor.name(), &tensor);
    for (const proto::ValueInfoProto& input : graph.input()) computed_.insert(input.name());
    for (const proto::NodeProto& node : graph.node()) computed_.insert(node.output().begin(), node.output().end());
  }

  void separate_equal_tensors() {
    std::unordered_set<std::string> read_as_themselves;
    for (const proto::NodeProto& node : graph_.node()) {
      for (const Member& member : arguments_of(node)) read_as_themselves.insert(member.name);
    }
    for (proto::NodeProto& node : *graph_.mutable_node()) {
      std::vector<Member> missing = arguments_of(node);
      std::vector<std::string*> stand_ins;
      for (std::string& input : *node.mutable_input()) {
        if (untouched_.contains(input) && stored_.contains(input) &&
            std::ranges::count(missing, input, &Member::name) == 0) {
          stand_ins.push_back(&input);
        }
      }
      std::erase_if(missing, [&](const Member& each) {
        return (is_taken(each.name) && !copies_.contains(each.name)) || folded_.contains(each.name);
      });
      for (std::size_t index = 0; index < stand_ins.size(); ++index) {
        std::string& input = *stand_ins[index];
        if (missing.size() == stand_ins.size()) {
          input = copy(input, missing[index]);
        } else if (missing.empty() && stored_.at(input)->dims().empty() && read_as_themselves.contains(input)) {
          input = copy(input, {fmt::format("{}_constant", input)});  // A number in the model's code had the same value.
        }
      }
    }
  }

  void unfold_scalars(const std::filesystem::path& path) {
    for (const proto::ValueInfoProto& value : graph_.value_info()) {
      const Strings sources = strings_in(metadata(value, kFoldedFrom));
      const auto stored = stored_.find(value.name());
      const Invertible* function = function_that_gave(value.name());
      if (function == nullptr || stored == stored_.end() || sources.size() != 1 || !stored->second->dims().empty() ||
          marks_[value.name()].folded_from != sources[0] || is_taken(sources[0])) {
        continue;
      }
      const Tensor folded = decode_tensor(*stored->second, path);
      const double argument = function->inverse(folded.item<double>());
      if (size_of(folded.dtype()) < 4 || !std::isfinite(argument)) continue;  // The value would change.
      stored->second->Clear();
      encode_tensor(*stored->second, {sources[0], full({}, argument, {folded.dtype()})});
      marks_[sources[0]] = {true};
      computed_.insert(sources[0]);
      proto::NodeProto& node = *graph_.add_node();
      node.set_op_type(function->type);
      node.add_input(sources[0]);
      node.add_output(value.name());
      stored_.erase(stored);
      sort_nodes(graph_);
    }
  }

 private:
  bool is_taken(const std::string& name) const { return stored_.contains(name) || computed_.contains(name); }

  /// The members that a node was given in the traced program, whose text has "%p_fc_bias" for one.
  std::vector<Member> arguments_of(const proto::NodeProto& node) const {
    std::vector<Member> arguments;
    for (const std::string& word : pieces(metadata(node, "pkg.torch.onnx.fx_node"), " ,()[]{}")) {
      if (const auto found = members_.find(word.substr(1)); word[0] == '%' && found != members_.end())
        arguments.push_back(found->second);
    }
    return arguments;
  }

  /// Returns the name to read.
  std::string copy(const std::string& original, const Member& member) {
    if (is_taken(member.name)) return copies_.contains(member.name) ? member.name : original;
    proto::TensorProto& tensor = *graph_.add_initializer() = *stored_.at(original);
    tensor.set_name(member.name);
    stored_.emplace(member.name, &tensor);
    marks_[member.name] = {member.is_parameter};
    copies_.emplace(member.name, original);
    return member.name;
  }

  proto::GraphProto& graph_;
  Marks& marks_;
  Copies& copies_;
  std::unordered_map<std::string, Member> members_;
  std::unordered_map<std::string, proto::TensorProto*> stored_;
  std::unordered_set<std::string> computed_;
  std::unordered_set<std::string> untouched_;  ///< Members that are stored as they were in the model.
  std::unordered_set<std::string> folded_;     ///< Members from which other stored tensors were computed.
};

}  // namespace

Marks read_marks(const proto::GraphProto& graph) {
  Marks marks;
  for (const auto& [traced_name, member] : members_of(graph)) marks[member.name] = {member.is_parameter};
  const bool lists_members = !marks.empty();
  for (const auto* values : {&graph.input(), &graph.value_info()}) {
    for (const proto::ValueInfoProto& value : *values) {
      if (const std::string kind = metadata(value, kKind); !kind.empty()) marks[value.name()] = {kind == "PARAMETER"};
    }
  }
  for (const proto::ValueInfoProto& value : graph.value_info()) {
    const Strings sources = strings_in(metadata(value, kFoldedFrom));
    if (sources.empty() || !lists_members) continue;
    const auto parameter = std::ranges::find_if(
        sources, [&](const std::string& name) { return marks.contains(name) && marks.at(name).is_parameter; });
    marks.emplace(value.name(), parameter == sources.end() ? Mark() : Mark{true, *parameter});
  }
  return marks;
}

std::string recorded_module(const proto::NodeProto& node) {
  // The modules from the root down, and then the node itself.
  const Strings scopes = strings_in(metadata(node, "pkg.torch.onnx.name_scopes"));
  return scopes.size() < 2 ? "" : scopes[scopes.size() - 2];
}

void restore_parameters(proto::GraphProto& graph, const std::filesystem::path& path, Marks& marks, Copies& copies) {
  if (marks.empty()) return;
  Restorer restorer(graph, marks, copies);
  restorer.separate_equal_tensors();
  restorer.unfold_scalars(path);
}

}  // namespace spool::onnx::imported
