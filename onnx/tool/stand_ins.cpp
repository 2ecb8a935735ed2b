#include "onnx/tool/stand_ins.h"

#include <fmt/ranges.h>
#include <spool/spool.h>

#include <algorithm>
#include <charconv>
#include <set>

namespace spool::onnx::tool {
namespace {

std::optional<int64_t> as_size(std::string_view text) {
  int64_t size = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  return error == std::errc() && end == text.data() + text.size() && size >= 0 ? std::optional(size) : std::nullopt;
}

std::vector<std::string> split_at(const std::string& text, const std::string& separator) {
  std::vector<std::string> parts;
  std::size_t start = 0;
  for (std::size_t end = text.find(separator); end != std::string::npos; end = text.find(separator, start)) {
    parts.push_back(text.substr(start, end - start));
    start = end + separator.size();
  }
  parts.push_back(text.substr(start));
  return parts;
}

class OpenSizes {
 public:
  explicit OpenSizes(const std::vector<ValueInfo>& inputs) : inputs_(inputs) {
    for (const ValueInfo& input : inputs) {
      for (const std::string& axis : input.axis_names) {
        names_.insert(axis);
        for (const std::string& term : split_at(axis, " + ")) names_.insert(term);
      }
    }
    std::erase_if(names_, [](const std::string& name) { return name.empty() || as_size(name); });
  }

  void note(const ValueInfo& input, const Shape& shape) {
    for (int axis = 0; axis < shape.size() && axis < std::ssize(input.axis_names); ++axis) {
      // Some exporters write this for every size that they do not know.
      if (const std::string& name = input.axis_names[axis]; !name.empty() && name != "?")
        by_axis_.emplace(name, shape[axis]);
    }
  }

  void set(const std::string& setting) {
    const std::size_t sign = setting.rfind('=');
    const std::string name = sign == std::string::npos ? "" : setting.substr(0, sign);
    Shape shape;
    for (const std::string& part : split_at(setting.substr(sign + 1), "x")) {
      if (!as_size(part)) throw Error(fmt::format("--size {}: \"{}\" is not a size", setting, part));
      shape.push_back(*as_size(part));
    }
    const auto input = std::ranges::find(inputs_, name, &ValueInfo::name);
    if (shape.size() == 1 && name.empty()) {
      otherwise_ = shape[0];
    } else if (shape.size() == 1 && names_.contains(name)) {
      by_axis_[name] = shape[0];
    } else if (input != inputs_.end()) {
      by_input_[name] = shape;
      note(*input, shape);
    } else {
      throw Error(fmt::format("--size {}: it names no input, and none of the open sizes: {}", setting,
                              fmt::join(names_, ", ")));
    }
  }

  Shape shape_of(const ValueInfo& input) const {
    if (input.dtype && by_input_.contains(input.name)) return by_input_.at(input.name);
    if (!input.dtype || !input.sizes)
      throw Error(fmt::format("the input \"{}\" has no declared shape; give a file for it", input.name));
    Shape shape(*input.sizes);
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = size_of_axis(input.axis_names[axis]);
    }
    return shape;
  }

 private:
  /// An axis may be named as a sum, such as "past_sequence_length + 1".
  int64_t size_of_axis(const std::string& name) const {
    if (by_axis_.contains(name)) return by_axis_.at(name);
    int64_t total = 0;
    for (const std::string& term : split_at(name, " + "))
      total += by_axis_.contains(term) ? by_axis_.at(term) : as_size(term).value_or(otherwise_);
    return total;
  }

  const std::vector<ValueInfo>& inputs_;
  std::set<std::string> names_;
  std::map<std::string, int64_t> by_axis_;
  std::map<std::string, Shape> by_input_;
  int64_t otherwise_ = 1;
};

}  // namespace

std::vector<Tensor> stand_ins(const std::vector<ValueInfo>& inputs, const std::vector<Tensor>& given,
                              const std::vector<std::string>& sizes) {
  OpenSizes open(inputs);
  for (const std::string& setting : sizes) open.set(setting);
  std::vector<Tensor> made;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const ValueInfo& input = inputs[index];
    if (index < given.size()) {
      open.note(input, given[index].shape());
      continue;
    }
    const Shape shape = open.shape_of(input);
    made.push_back(is_floating(*input.dtype) ? rand(shape, {input.dtype}) : ones(shape, {input.dtype}));
  }
  return made;
}

}  // namespace spool::onnx::tool
