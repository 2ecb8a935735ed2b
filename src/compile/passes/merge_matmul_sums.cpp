#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

using Kind = Instruction::Kind;

constexpr std::size_t kFewestMatmuls = 3;

bool runs(const Instruction& instruction, const Program& program) {
  return instruction.kind == Kind::pointwise && instruction.program->digest == program.digest;
}

/// Finds sums `total = a1 · b1; total += a2 · b2; ...` and makes them `total = [a1 a2 ...] · [b1; b2; ...]`.
class SumMerger {
 public:
  explicit SumMerger(Graph& graph) : graph_(graph), list_(graph.instructions), usage_(graph.usage()) {}

  void run() {
    for (int position = 0; position < std::ssize(list_); ++position) {
      if (try_extend(position)) continue;
      // Anything else that touches a running total must see it whole.
      std::vector<int> touched;
      list_[position].for_each_view([&](const View& view, bool) { touched.push_back(buffer_of(view)); });
      for (const auto& [buffer, sum] : open_) {
        if (list_[position].may_throw() && !graph_.is_temporary(sum.total)) touched.push_back(buffer);
      }
      for (const int buffer : touched) close(buffer);
      for (const int buffer : touched) {
        if (usage_[buffer].first_write == position) try_open(position);
      }
    }
    while (!open_.empty()) close(open_.begin()->first);
    std::vector<Instruction> merged;
    for (int position = 0; position < std::ssize(list_); ++position) {
      if (!list_[position].is_removed()) merged.push_back(std::move(list_[position]));
      std::ranges::move(added_after_[position], std::back_inserter(merged));
    }
    list_ = std::move(merged);
  }

 private:
  struct Sum {
    View total;
    std::vector<int> products;
    std::vector<int> others;  ///< The additions, and conversions on the way to them.
  };

  /// The position of the product that an instruction is, or that it converts to another dtype.
  std::optional<int> product_behind(int position) const {
    const Instruction& instruction = list_[position];
    if (runs(instruction, Program::identity())) {
      const std::optional<int> source = sole_writer(instruction.inputs[0]);
      // The whole sum could overflow f16, where its terms do not.
      const bool converts = source && list_[*source].kind == Kind::matmul &&
                            instruction.inputs[0].dtype != DType::f16 && is_floating(instruction.outputs[0].dtype) &&
                            instruction.outputs[0].shape == instruction.inputs[0].shape &&
                            instruction.outputs[0].is_dense({0, 1});
      return converts ? product_behind(*source) : std::nullopt;
    }
    if (instruction.kind != Kind::matmul || instruction.outputs[0].shape.size() != 2 ||
        instruction.inputs[2].present()) {
      return std::nullopt;
    }
    // Copying the factors must cost less than adding the product.
    const Shape& shape = instruction.outputs[0].shape;
    return instruction.inputs[0].shape[1] * (shape[0] + shape[1]) <= shape.numel() ? std::optional(position)
                                                                                   : std::nullopt;
  }

  /// The instruction that wrote this view, if the view is read just once.
  std::optional<int> sole_writer(const View& view) const {
    if (!view.present() || !graph_.is_temporary(view) || buffer_of(view) >= std::ssize(usage_)) return std::nullopt;
    const Usage& usage = usage_[buffer_of(view)];
    if (usage.reads != 1 || usage.writes != 1 || list_[usage.first_write].outputs.size() != 1) return std::nullopt;
    return is_same(list_[usage.first_write].outputs[0], view) ? std::optional(usage.first_write) : std::nullopt;
  }

  void try_open(int position) {
    const std::optional<int> product = product_behind(position);
    if (!product || graph_.info(list_[position].outputs[0]).role == BufferInfo::Role::outside) return;
    const View& total = list_[position].outputs[0];
    open_[buffer_of(total)] = {total, {*product}, {position}};
  }

  bool try_extend(int position) {
    const Instruction& add = list_[position];
    if (!runs(add, Program::of(Formula::add)) || !is_same(add.inputs[0], add.outputs[0])) return false;
    const auto sum = open_.find(buffer_of(add.outputs[0]));
    const std::optional<int> term = sole_writer(add.inputs[1]);
    const std::optional<int> product = term ? product_behind(*term) : std::nullopt;
    if (sum == open_.end() || !product || !is_same(sum->second.total, add.outputs[0])) return false;
    const Instruction& first = list_[sum->second.products[0]];
    const Instruction& next = list_[*product];
    if (next.outputs[0].shape != first.outputs[0].shape || next.outputs[0].dtype != first.outputs[0].dtype ||
        next.origin.device != first.origin.device) {
      return false;
    }
    sum->second.products.push_back(*product);
    sum->second.others.insert(sum->second.others.end(), {*term, position});
    return true;
  }

  void close(int buffer) {
    const auto entry = open_.extract(buffer);
    if (!entry || entry.mapped().products.size() < kFewestMatmuls) return;
    const Sum& sum = entry.mapped();
    Instruction whole = list_[sum.products[0]];
    const DType dtype = whole.outputs[0].dtype;
    int64_t inner = 0;
    for (const int position : sum.products) inner += list_[position].inputs[0].shape[1];
    const auto temporary = [&](const Shape& shape) {
      return graph_.add_buffer(BufferInfo::Role::temporary, whole.device, dtype, shape);
    };
    const View left = temporary({inner, sum.total.shape[0]});
    const View right = temporary({inner, sum.total.shape[1]});
    // Each pair of factors is copied where its product was, so it need not outlive that.
    for (int64_t row = 0; const int position : sum.products) {
      const Instruction product = std::exchange(list_[position], {});
      const int64_t rows = product.inputs[1].shape[0];
      added_after_[position] = {
          Instruction::map(product, Program::identity(), {product.inputs[0].transposed()}, left.narrow(0, row, rows)),
          Instruction::map(product, Program::identity(), {product.inputs[1]}, right.narrow(0, row, rows))};
      row += rows;
    }
    for (const int position : sum.others) list_[position] = {};
    whole.inputs = {left.transposed(), right, {}};
    whole.outputs = {dtype == sum.total.dtype ? sum.total : temporary(sum.total.shape)};
    std::vector<Instruction>& at_end = added_after_[sum.others.back()];
    at_end.push_back(whole);
    if (dtype != sum.total.dtype)
      at_end.push_back(Instruction::map(whole, Program::identity(), whole.outputs, sum.total));
  }

  Graph& graph_;
  std::vector<Instruction>& list_;
  std::vector<Usage> usage_;
  std::map<int, Sum> open_;  ///< By the total's buffer.
  std::unordered_map<int, std::vector<Instruction>> added_after_;
};

}  // namespace

void merge_matmul_sums(Graph& graph) { SumMerger(graph).run(); }

}  // namespace spool::graph
