#include "src/ir/program.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace spool {
namespace {

using Step = Program::Step;

std::span<const std::uint8_t> arguments_of(const Step& step) {
  return std::span(step.arguments).first(step.kind == Step::Kind::formula ? arity(step.formula) : 0);
}

void remove_unused_steps(Program& program) {
  SmallVector<std::uint8_t> used(program.steps.size());
  for (const int step : program.inputs) used[step] = 1;
  for (const int step : program.outputs) used[step] = 1;
  for (std::size_t index = used.size(); index-- > 0;) {
    for (const int argument : arguments_of(program.steps[index])) used[argument] |= used[index];
  }

  SmallVector<int> renumbered(used.size());
  int kept = 0;
  for (std::size_t index = 0; index < used.size(); ++index) {
    Step step = program.steps[index];
    renumbered[index] = kept;
    for (std::uint8_t& argument : step.arguments) argument = renumbered[argument];
    if (used[index] != 0) program.steps[kept++] = step;
  }
  program.steps.resize(kept);
  for (int& step : program.inputs) step = renumbered[step];
  for (int& step : program.outputs) step = renumbered[step];
}

void find_last_uses(Program& program) {
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    for (const int argument : arguments_of(program.steps[index])) program.steps[argument].last_use = index;
  }
  for (const int output : program.outputs) program.steps[output].last_use = Program::kMaxSteps;
}

// Inputs and constants keep their slots, so that a kernel can load them once for many elements.
void assign_slots(Program& program) {
  SmallVector<int> busy_until;
  busy_until.reserve(program.steps.size());
  for (int index = 0; Step& step : program.steps) {
    const bool temporary = step.kind == Step::Kind::formula;
    auto slot = std::ranges::find_if(busy_until, [&](int last_use) { return temporary && last_use <= index; });
    if (slot == busy_until.end()) slot = busy_until.insert(slot, 0);
    *slot = temporary ? step.last_use : Program::kMaxSteps;
    step.slot = static_cast<int>(slot - busy_until.begin());
    ++index;
  }
}

std::uint64_t digest_of(const Program& program) {
  SmallVector<std::int64_t> words;
  words.reserve(program.outputs.size() + 1 + 2 * program.steps.size());
  words.assign(program.outputs.begin(), program.outputs.end());
  words.push_back(-1);
  for (const auto& [kind, formula, arguments, constant, last_use, slot] : program.steps) {
    words.push_back(std::bit_cast<std::int64_t>(std::array<std::uint8_t, 8>{static_cast<std::uint8_t>(kind),
                                                                            static_cast<std::uint8_t>(formula),
                                                                            arguments[0], arguments[1], arguments[2]}));
    words.push_back(std::bit_cast<std::int64_t>(constant));
  }
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes()});
}

}  // namespace

const Program& Program::of(Formula formula) {
  static const auto& programs = *new auto([] {
    std::array<Program, kFormulaCount> all;
    for (int index = 0; index < kFormulaCount; ++index) {
      const auto each = static_cast<Formula>(index);
      ProgramBuilder builder;
      const Value a = builder.add_input();
      const Value b = arity(each) > 1 ? builder.add_input() : a;
      const Value c = arity(each) > 2 ? builder.add_input() : a;
      all[index] = builder.finish(std::array{ProgramBuilder::append(each, {a, b, c})});
    }
    return all;
  }());
  return programs[static_cast<int>(formula)];
}

const Program& Program::identity(int count) {
  static const auto& programs = *new auto([] {
    std::array<Program, kMaxOperands / 2> all;
    for (int size = 1; size <= std::ssize(all); ++size) {
      ProgramBuilder builder;
      std::vector<Value> values(size);
      std::ranges::generate(values, [&] { return builder.add_input(); });
      all[size - 1] = builder.finish(values);
    }
    return all;
  }());
  return programs.at(count - 1);
}

const Program& Program::intern(const Program& program) {
  static std::mutex mutex;
  static auto& programs = *new std::unordered_map<std::uint64_t, Program>();
  const std::scoped_lock lock(mutex);
  return programs.try_emplace(program.digest, program).first->second;
}

Value ProgramBuilder::add_input() {
  program_.inputs.push_back(static_cast<int>(program_.steps.size()));
  program_.steps.emplace_back();
  return {this, program_.inputs.back()};
}

SmallVector<Value> ProgramBuilder::call(const Program& program, std::span<const Value> inputs) {
  SmallVector<int> steps;
  steps.reserve(program.steps.size());
  for (const Value* input = inputs.data(); Step step : program.steps) {
    for (std::size_t position = 0; position < arguments_of(step).size(); ++position) {
      step.arguments[position] = steps[step.arguments[position]];
    }
    steps.push_back(step.kind == Step::Kind::input ? input++->step
                                                   : append({step.kind, step.formula, step.arguments, step.constant}));
  }
  SmallVector<Value> outputs;
  for (const int output : program.outputs) outputs.push_back({this, steps[output]});
  return outputs;
}

Value ProgramBuilder::append(Formula formula, std::initializer_list<Term> arguments) {
  const Term* first = std::ranges::find_if(arguments, [](const Term& term) { return term.value.builder != nullptr; });
  ProgramBuilder& builder = *first->value.builder;
  Step step{.kind = Step::Kind::formula, .formula = formula};
  for (int position = 0; const Term& term : arguments) {
    if (position == arity(formula)) break;
    step.arguments[position++] = (term.value.builder != nullptr ? term.value : builder.constant(term.constant)).step;
  }
  return {&builder, builder.append(step)};
}

int ProgramBuilder::append(const Step& step) {
  // A repeated step is computed once.
  auto found = std::ranges::find_if(program_.steps, [&](const Step& other) {
    return other.kind == step.kind && other.formula == step.formula && other.arguments == step.arguments &&
           std::bit_cast<std::int64_t>(other.constant) == std::bit_cast<std::int64_t>(step.constant);
  });
  if (found == program_.steps.end()) found = program_.steps.insert(found, step);
  return static_cast<int>(found - program_.steps.begin());
}

Program ProgramBuilder::finish(std::span<const Value> outputs) {
  for (const Value& output : outputs) program_.outputs.push_back(output.step);
  remove_unused_steps(program_);
  find_last_uses(program_);
  assign_slots(program_);
  program_.digest = digest_of(program_);
  const auto has = [&](Formula formula) {
    return std::ranges::count(program_.steps, formula, &Program::Step::formula) > 0;
  };
  program_.checks_probabilities = has(Formula::probability);
  program_.divides = has(Formula::floor_divide) || has(Formula::remainder);
  return std::move(program_);
}

}  // namespace spool
