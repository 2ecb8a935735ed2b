#include "kernels/cuda/cudnn/attention.h"

#include "kernels/cuda/blocked_attention.h"
#include "kernels/cuda/cudnn/attention_graphs.h"
#include "kernels/cuda/samples.h"
#include "src/ir/staging.h"

namespace spool::cuda {
namespace {

constexpr std::uint32_t kAlignment = 16;
constexpr int64_t kAlignedElements = kAlignment / 2;

/// A program whose lengths keep changing must not wait for a compiler at every step.
constexpr std::size_t kMostPlans = 64;

/// [batch, heads, rows, columns].
Shape four_axes(const Shape& shape) {
  const int rank = shape.size();
  const int64_t heads = rank > 2 ? shape[rank - 3] : 1;
  return {shape.numel() / heads / shape[rank - 2] / shape.back(), heads, shape[rank - 2], shape.back()};
}

/// An operand as cuDNN takes it: in its own memory if that will do, and otherwise in dense scratch memory.
class Staged {
 public:
  Staged(Runner& runner, const View& own) : runner_(runner), own_(own), memory_(own) {
    const Shape shape = four_axes(own.shape);
    std::optional<Strides> strides = reshaped_strides(own.shape, own.strides, shape);
    bool will_do = strides && strides->back() == 1 && alignment_of(own.data, kAlignment) == kAlignment;
    for (int axis = 0; will_do && axis < 3; ++axis) {
      if (shape[axis] == 1) (*strides)[axis] = dense_strides(shape)[axis];
      will_do = (*strides)[axis] > 0 && (*strides)[axis] % kAlignedElements == 0;
    }
    if (!will_do) memory_ = runner.scratch(own.dtype, own.shape);
    view_ = {memory_.data, own.dtype, shape, will_do ? *strides : dense_strides(shape)};
  }

  const View& view() const { return view_; }

  const View& filled() const {
    if (memory_.data != own_.data) runner_.copy(own_, memory_);
    return view_;
  }

  void finish() const { write_back(runner_, memory_, own_); }

 private:
  Runner& runner_;
  View own_;
  View memory_;
  View view_;
};

/// The peaks or the inverses.
View statistic(const ir::AttentionOperands& operands, int index) {
  return operands.statistics.select(operands.statistics.shape.size() - 2, index);
}

View for_each_query(KernelSink& sink, const View& queries) {
  return sink.scratch(DType::f32, {queries.shape[0], queries.shape[1], queries.shape[2], 1});
}

void write_log_totals(KernelSink& sink, const ir::AttentionOperands& operands, const View& log_totals) {
  const View peaks = statistic(operands, 0);
  sink.map(program_of<2>([](Value peak, Value inverse) { return peak - log(inverse); }),
           {peaks, statistic(operands, 1), log_totals.reshape(peaks.shape)});
}

}  // namespace

CudnnAttention::CudnnAttention(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings)
    : backend_(backend), context_(context), library_(library), settings_(settings) {}

// cuDNN draws other numbers for dropout, adds a bias where Spool hides a key, and sums the queries' gradient in no
// fixed order.
bool CudnnAttention::suits(const ir::AttentionOperands& operands) const {
  constexpr int64_t kFewestScores = 1 << 16;
  const int major = context_.properties().major;
  const int64_t keys = operands.key.transposed().shape.back();
  const auto fits = [&](const View& view) {
    return view.shape.back() % kAlignedElements == 0 && view.shape.back() <= (major == 9 ? 256 : 128);
  };
  // Up to 9.15, NVIDIA's own front end has to mask the last tile of keys.
  return major >= 8 && size_of(operands.query.dtype) == 2 && !operands.bias.present() &&
         operands.settings.dropout == 0 && !settings_.is_deterministic() && fits(operands.query) &&
         fits(operands.value) && operands.statistics.shape.numel() / 2 * keys >= kFewestScores && keys > 1 &&
         (cudnnGetVersion() > 91500 || keys % 128 == 0);
}

bool CudnnAttention::run(const ir::Attention& attention, Runner& runner) {
  if (!suits(attention)) return false;
  const Staged out(runner, attention.out);
  const Views arguments{Staged(runner, attention.query).filled(), Staged(runner, attention.key).filled().transposed(),
                        Staged(runner, attention.value).filled(), out.view(), for_each_query(runner, out.view())};
  if (!run_graph(arguments, attention.settings, runner)) return false;
  out.finish();
  // The log of the total is a bound on the scores, after which their exponentials sum to 1.
  const View peaks = statistic(attention, 0);
  runner.map(Program::identity(2),
             {arguments[kLogTotals].reshape(peaks.shape), View::of(1), peaks, statistic(attention, 1)});
  return true;
}

bool CudnnAttention::run(const ir::AttentionGrad& gradients, Runner& runner) {
  if (!suits(gradients)) return false;
  const auto input = [&](const View& view) -> View { return Staged(runner, view).filled(); };
  const std::array results{Staged(runner, gradients.query_grad), Staged(runner, gradients.key_grad),
                           Staged(runner, gradients.value_grad)};
  const View& queries = results[0].view();
  const Views arguments{input(gradients.query),
                        input(gradients.key).transposed(),
                        input(gradients.value).transposed(),
                        input(gradients.out),
                        for_each_query(runner, queries),
                        input(gradients.out_grad),
                        results[0].view(),
                        results[1].view(),
                        results[2].view(),
                        for_each_query(runner, queries),
                        runner.scratch(DType::f32, queries.shape)};
  write_log_totals(runner, gradients, arguments[kLogTotals]);
  if (!run_graph(arguments, gradients.settings, runner)) return false;
  for (const Staged& result : results) result.finish();
  return true;
}

bool CudnnAttention::run_graph(const Views& arguments, const ir::AttentionSettings& settings, Runner& runner) {
  CacheKey key(settings.scale, settings.is_causal);
  for (const View& argument : arguments) key.add(argument);
  const CudnnLibrary::Turn turn(library_);
  auto plan = plans_.find(key.bytes());
  if (plan == plans_.end()) {
    if (plans_.size() == kMostPlans || Context::is_capturing()) return false;
    plan = plans_.emplace(key.bytes(), make_plan(arguments, settings)).first;
  }
  if (plan->second) plan->second->run(library_.handle(), arguments, runner);
  return plan->second.has_value();
}

std::optional<EnginePlan> CudnnAttention::make_plan(const Views& arguments, const ir::AttentionSettings& settings) {
  // An engine that wants far more than the operands' memory means to store the scores.
  std::size_t most_workspace_bytes = std::size_t{1} << 20;
  for (const View& argument : arguments) most_workspace_bytes += 4 * argument.dense_bytes();
  try {
    OperationGraph graph(arguments, kAlignment);
    (arguments.size() > kOutGrad ? add_attention_grad : add_attention)(graph, arguments, settings);
    graph.finalize(library_.handle());
    const OperationGraph::Engines engines = graph.engines(CUDNN_HEUR_MODE_A, {.may_compile = true});
    if (engines->empty()) return std::nullopt;
    EnginePlan plan = graph.plan(library_.handle(), engines, 0, most_workspace_bytes);
    if (is_right(plan, arguments, settings)) return plan;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): cuDNN has no kernel for it.
  }
  return std::nullopt;
}

bool CudnnAttention::is_right(const EnginePlan& plan, const Views& like, const ir::AttentionSettings& settings) {
  Samples samples(backend_);
  Views arguments = like;
  for (View& view : arguments) view.data = samples.random(view.dtype, {span_bytes(view) / size_of(view.dtype)}).data;
  const bool is_backward = arguments.size() > kOutGrad;
  const auto blank = [&](int argument) { return samples.blank(like[argument].dtype, like[argument].shape); };
  const Shape& shape = like[kQuery].shape;
  const ir::Attention forward{{.settings = settings,
                               .query = arguments[kQuery],
                               .key = arguments[kKeyTransposed].transposed(),
                               .value = is_backward ? arguments[kValue].transposed() : arguments[kValue],
                               .bias = {},
                               .seed = {},
                               .offset = {},
                               .out = is_backward ? arguments[kOut] : blank(kOut),
                               .statistics = samples.blank(DType::f32, {shape[0], shape[1], 2, shape[2]})}};
  const View log_totals = is_backward ? arguments[kLogTotals] : blank(kLogTotals);
  // Each pass gives its scratch memory back at once.
  const auto run_alone = [&](const auto& pass) {
    Runner own(backend_);
    pass(own);
  };
  run_alone([&](Runner& own) { attend_in_blocks(forward, own); });
  write_log_totals(samples.runner(), forward, log_totals);
  run_alone([&](Runner& own) { plan.run(library_.handle(), arguments, own); });
  const auto agrees = [&](int argument, const View& expected) {
    return samples.agree(context_, arguments[argument], expected);
  };
  if (!is_backward) return agrees(kOut, forward.out) && agrees(kLogTotals, log_totals);
  const ir::AttentionGrad backward{forward, arguments[kOutGrad], blank(kQueryGrad), blank(kKeyGrad), blank(kValueGrad)};
  run_alone([&](Runner& own) { attend_in_blocks(backward, own); });
  return agrees(kQueryGrad, backward.query_grad) && agrees(kKeyGrad, backward.key_grad) &&
         agrees(kValueGrad, backward.value_grad);
}

}  // namespace spool::cuda
