#include <algorithm>
#include <optional>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// total = a1 · b1; total += a2 · b2; ...   becomes   total = [a1 a2 ...] · [b1; b2; ...]

namespace spool::graph {
namespace {

constexpr std::size_t kFewestTerms = 3;

/// One term of a sum, by the positions of its instructions.
struct Term {
  int matmul;
  int result;  ///< The matmul itself, or its conversion to another dtype.
  int added = -1;
};

const ir::Pointwise* program_at(const Rewriter& list, int position, const Program& program) {
  const auto* call = list.match<ir::Pointwise>(position);
  return call != nullptr && call->program->digest == program.digest ? call : nullptr;
}

const ir::Matmul& matmul_of(const Rewriter& list, const Term& term) {
  return *list.at(term.matmul).kernel.as<ir::Matmul>();
}

std::optional<Term> term_at(const Rewriter& list, int position) {
  std::optional<int> source = position;
  const ir::Pointwise* copy = program_at(list, position, Program::identity());
  if (copy != nullptr) {
    const View& from = copy->inputs()[0];
    const View& to = copy->outputs()[0];
    // The whole sum could overflow f16, where its terms do not.
    if (from.dtype == DType::f16 || !is_floating(to.dtype) || to.shape != from.shape || to.shape.size() != 2 ||
        !to.is_dense({0, 1}))
      return std::nullopt;
    source = list.private_definition(from);
  }
  const auto* matmul = list.match<ir::Matmul>(source);
  if (!source || matmul == nullptr || matmul->out.shape.size() != 2 || matmul->bias.present()) return std::nullopt;
  // Copying the factors must cost less than adding the result.
  const Shape& shape = matmul->out.shape;
  return matmul->a.shape[1] * (shape[0] + shape[1]) <= shape.numel() ? std::optional(Term{*source, position})
                                                                     : std::nullopt;
}

/// The term that the instruction at a position adds to `total`, if it is like the first.
std::optional<Term> term_added_at(const Rewriter& list, int position, const View& total, const Term& first) {
  const ir::Pointwise* add = program_at(list, position, Program::of(Formula::add));
  if (add == nullptr || !is_same(add->inputs()[0], total) || !is_same(add->outputs()[0], total)) return std::nullopt;
  const std::optional<int> source = list.private_definition(add->inputs()[1]);
  const std::optional<Term> term = source ? term_at(list, *source) : std::nullopt;
  if (!term) return std::nullopt;
  const View& own = matmul_of(list, *term).out;
  const View& like = matmul_of(list, first).out;
  const bool is_alike = own.shape == like.shape && own.dtype == like.dtype &&
                        list.at(term->matmul).origin.device == list.at(first.matmul).origin.device;
  return is_alike ? std::optional(Term{term->matmul, term->result, position}) : std::nullopt;
}

/// The terms up to where anything else touches the total, and so must see it whole.
std::vector<Term> terms_of(const Rewriter& list, const View& total, const Term& first, int end) {
  std::vector<Term> terms{first};
  const std::span<const int> writes = list[total].writes;
  for (std::size_t index = 1; index < writes.size() && writes[index] < end; ++index) {
    const std::optional<Term> term = term_added_at(list, writes[index], total, first);
    if (!term || list.is_used(total, writes[index - 1] + 1, writes[index])) break;
    terms.push_back(*term);
  }
  return terms;
}

void merge(Rewriter& list, const std::vector<Term>& terms, const View& total) {
  const int last = terms.back().added;
  const DType dtype = matmul_of(list, terms[0]).out.dtype;
  int64_t inner = 0;
  for (const Term& term : terms) inner += matmul_of(list, term).b.shape[0];
  const View left = list.temporary(last, dtype, {inner, total.shape[0]});
  const View right = list.temporary(last, dtype, {inner, total.shape[1]});

  // Each pair of factors is copied where its matmul was, so it need not outlive that.
  for (int64_t row = 0; const Term& term : terms) {
    const ir::Matmul& matmul = matmul_of(list, term);
    const int64_t rows = matmul.b.shape[0];
    list.emit(term.matmul, ir::Pointwise::copy(matmul.a.transposed(), left.narrow(0, row, rows)));
    list.emit(term.matmul, ir::Pointwise::copy(matmul.b, right.narrow(0, row, rows)));
    list.remove(term.result);
    if (term.added >= 0) list.remove(term.added);
    row += rows;
  }
  const Instruction& like = list.at(terms[0].matmul);
  const View out = dtype == total.dtype ? total : list.temporary(last, dtype, total.shape);
  list.remove(last).push_back(like.with(ir::Matmul{left.transposed(), right, {}, out}));
  if (dtype != total.dtype) list.remove(last).push_back(like.with(ir::Pointwise::copy(out, total)));
}

}  // namespace

void merge_matmul_sums(Graph& graph) {
  Rewriter list(graph);
  int next_throw = -1;
  for (int position = 0; position < list.size(); ++position) {
    while (next_throw <= position || (next_throw < list.size() && !list.at(next_throw).may_throw())) ++next_throw;
    const std::optional<Term> first = term_at(list, position);
    if (!first) continue;
    const ir::Pointwise* copy = list.at(position).kernel.program();
    const View total = copy != nullptr ? copy->outputs()[0] : matmul_of(list, *first).out;
    if (graph.is_outside(total) || list[total].first_write() != position) continue;
    const std::vector<Term> terms = terms_of(list, total, *first, graph.is_temporary(total) ? list.size() : next_throw);
    if (terms.size() >= kFewestTerms) merge(list, terms, total);
  }
  list.commit();
}

}  // namespace spool::graph
