#include <algorithm>
#include <cctype>
#include <string>

#include "spool/ops/matmul.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/ops/attributes.h"
#include "src/ops/elementwise/pointwise.h"

// The operands are contracted from left to right, each pair as one batched matmul.

namespace spool {
namespace {

/// A tensor with a label for each axis. The axes under an ellipsis get digits, counted from the right.
struct Labelled {
  Tensor tensor;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }

  Tensor ordered(const std::string& order) const {
    Axes axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return tensor.permute(axes);
  }

  Shape sizes(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(tensor.size(axis_of(label)));
    return shape;
  }

  void sum_over(char label) {
    tensor = sum(tensor, axis_of(label)).to(tensor.dtype());
    std::erase(labels, label);
  }
};

std::string expanded(std::string term, int ellipsis_axes) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char each) { return std::isalpha(each) != 0; })) {
    fail("einsum", "the term \"{}\" may have only letters, and one ellipsis", term);
  }
  for (int axis = 0; dots != std::string::npos && axis < ellipsis_axes; ++axis)
    term.insert(dots, 1, static_cast<char>('0' + axis));
  return term;
}

Labelled labelled(const std::string& term, const Tensor& tensor) {
  Labelled result{tensor, expanded(term, tensor.dim() + 3 - static_cast<int>(term.size()))};
  if (std::ssize(result.labels) != tensor.dim())
    fail("einsum", "the term \"{}\" does not fit {}", term, tensor.shape());
  for (const char label : std::string(result.labels)) {
    const int first = result.axis_of(label);
    const std::size_t second = result.labels.find(label, first + 1);
    if (second == std::string::npos) continue;
    if (result.tensor.size(first) != result.tensor.size(second))
      fail("einsum", "the axes {} of {} differ in size", label, tensor.shape());
    result = {diagonal(result.tensor, first, second), result.labels.erase(second, 1).erase(first, 1) + label};
  }
  return result;
}

/// `later` has the labels that must remain.
Labelled contract(Labelled a, Labelled b, const std::string& later) {
  const auto remains = [&](char label) { return later.find(label) != std::string::npos; };
  for (const char label : a.labels + b.labels) {
    if (a.has(label) && b.has(label) && a.sizes({label}) != b.sizes({label})) {
      if (a.sizes({label})[0] != 1 && b.sizes({label})[0] != 1) {
        fail("einsum", "the axis {} has the sizes {} and {}", label, a.sizes({label})[0], b.sizes({label})[0]);
      }
      (a.sizes({label})[0] == 1 ? a : b).sum_over(label);
    }
    if (!remains(label) && a.has(label) != b.has(label)) (a.has(label) ? a : b).sum_over(label);
  }
  std::string batch, rows, inner, columns;
  for (const char label : a.labels) (!b.has(label) ? rows : remains(label) ? batch : inner) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](char label) { return !a.has(label); });

  const auto matrices = [&](const Labelled& x, const std::string& first, const std::string& second) {
    return x.ordered(batch + first + second)
        .reshape({x.sizes(batch).numel(), x.sizes(first).numel(), x.sizes(second).numel()});
  };
  const Tensor left = matrices(a, rows, inner);
  const Tensor right = matrices(b, inner, columns);
  Shape shape = a.sizes(batch + rows);
  for (const int64_t size : b.sizes(columns)) shape.push_back(size);
  return {(inner.empty() ? left * right : matmul(left, right)).reshape(shape), batch + rows + columns};
}

Tensor evaluate(const std::string& equation, const Tensors& tensors) {
  const std::size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ',';
  if (std::ranges::count(terms, ',') != std::ssize(tensors))
    fail("einsum", "\"{}\" does not have a term for each of {} operands", equation, tensors.size());
  std::vector<Labelled> operands;
  std::string all;
  for (std::size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    operands.push_back(labelled(terms.substr(start, terms.find(',', start) - start), tensors[operands.size()]));
    all += operands.back().labels;
  }

  // Without an arrow, the result has the ellipsis, and then the letters that appear once, in alphabetical order.
  std::string once;
  for (char letter = 'A'; letter <= 'z'; ++letter) once.append(std::ranges::count(terms, letter) == 1 ? 1 : 0, letter);
  int ellipsis_axes = 0;
  while (all.find(static_cast<char>('0' + ellipsis_axes)) != std::string::npos) ++ellipsis_axes;
  const std::string wanted =
      expanded(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_axes);
  for (const char label : wanted) {
    if (std::ranges::count(wanted, label) > 1 || all.find(label) == std::string::npos) {
      fail("einsum", "the result's axis {} appears twice, or in no operand", label);
    }
  }

  Labelled result = operands[0];
  for (std::size_t next = 1; next < operands.size(); ++next) {
    std::string later = wanted;
    for (const Labelled& operand : std::span(operands).subspan(next + 1)) later += operand.labels;
    result = contract(result, operands[next], later);
  }
  for (const char label : std::string(result.labels)) {
    if (wanted.find(label) == std::string::npos) result.sum_over(label);
  }
  return result.ordered(wanted);
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  Equation recorded{};
  if (compact.size() >= recorded.size())
    fail("einsum", "the equation has more than {} characters", recorded.size() - 1);
  std::ranges::copy(compact, recorded.begin());
  return composite("einsum", operands, recorded, [&] { return evaluate(compact, operands); });
}

}  // namespace spool
