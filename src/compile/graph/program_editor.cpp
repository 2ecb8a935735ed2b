#include "src/compile/graph/program_editor.h"

#include <algorithm>
#include <utility>

namespace spool::graph {

namespace {

constexpr std::string_view kSeparator = " + ";

std::string_view take_name(std::string_view& list) {
  const std::string_view name = list.substr(0, list.find(kSeparator));
  list.remove_prefix(std::min(list.size(), name.size() + kSeparator.size()));
  return name;
}

bool has_name(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    if (take_name(list) == name) return true;
  }
  return false;
}

}  // namespace

void add_names(std::string& all, std::string_view more) {
  while (!more.empty()) {
    if (const std::string_view name = take_name(more); !has_name(all, name))
      all.append(all.empty() ? "" : kSeparator).append(name);
  }
}

ProgramEditor::ProgramEditor(const Instruction& like)
    : result_(like.with(ir::Iota())),
      kernel_{{Program::identity(), like.kernel.program()->arithmetic, like.kernel.program()->shape, {}}} {
  result_.name.clear();
  inputs_.reserve(8);
}

bool ProgramEditor::can_forward(DType stored, DType arithmetic) {
  return stored == arithmetic || stored == DType::boolean || (arithmetic == DType::f32 && is_floating(stored));
}

void ProgramEditor::append(const Instruction& instruction) {
  const ir::Pointwise& call = *instruction.kernel.program();
  SmallVector<Value> arguments;
  for (const View& view : call.inputs()) arguments.push_back(load(view));
  const SmallVector<Value> results = builder_.call(*call.program, arguments);
  for (int index = 0; const View& view : call.outputs()) {
    std::erase_if(outputs_, [&](const Binding& earlier) { return is_same(earlier.view, view); });
    outputs_.push_back({view, results[index], index >= stored_outputs(instruction.kernel)});
    ++index;
  }
  add_names(result_.name, instruction.name);
  result_.checks_data |= instruction.checks_data;
  if (const auto* reduction = instruction.kernel.as<ir::Reduction>()) {
    kernel_.reducer = reduction->reducer;
    kernel_.scale = reduction->scale;
  }
}

void ProgramEditor::keep_outputs(const std::function<bool(const View&)>& is_needed) {
  std::erase_if(outputs_, [&](const Binding& output) { return !is_needed(output.view); });
}

Instruction ProgramEditor::finish() {
  SmallVector<Value> values;
  for (const Binding& output : outputs_) values.push_back(output.value);
  Program whole = builder_.finish(values);

  ProgramBuilder trimmed;
  SmallVector<Value> arguments;
  kernel_.operands.reserve(inputs_.size() + outputs_.size());
  for (int input = 0; const Binding& binding : inputs_) {
    const bool is_read = whole.reads(input++);
    if (is_read) kernel_.operands.push_back(binding.view);
    arguments.push_back(is_read ? trimmed.add_input() : trimmed.constant(0));
  }
  const bool reads_all = kernel_.operands.size() == inputs_.size();
  kernel_.program = reads_all ? std::move(whole) : trimmed.finish(trimmed.call(whole, arguments));
  for (const Binding& output : outputs_) kernel_.operands.push_back(output.view);
  kernel_.stored_outputs = static_cast<int>(std::ranges::count(outputs_, false, &Binding::is_reduced));
  const bool reduces = kernel_.stored_outputs < std::ssize(outputs_);
  result_.kernel = reduces ? ir::Kernel(std::move(kernel_)) : ir::Kernel(static_cast<ir::Pointwise&&>(kernel_));
  return std::move(result_);
}

Value ProgramEditor::load(const View& view) {
  const auto matches = [&](const Binding& binding) { return is_same(binding.view, view); };
  if (const auto stored = std::ranges::find_if(outputs_, matches); stored != outputs_.end()) {
    if (view.dtype == DType::boolean) return stored->value != 0;
    if (size_of(view.dtype) > 2) return stored->value;
    return ProgramBuilder::append(view.dtype == DType::bf16 ? Formula::round_to_bf16 : Formula::round_to_f16,
                                  {stored->value});
  }
  const auto loaded = std::ranges::find_if(inputs_, matches);
  return loaded != inputs_.end() ? loaded->value : inputs_.emplace_back(Binding{view, builder_.add_input()}).value;
}

}  // namespace spool::graph
