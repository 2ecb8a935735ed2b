#include <algorithm>
#include <unordered_map>
#include <utility>

#include "spool/distributed.h"
#include "src/autograd/sparse_lookup.h"
#include "src/distributed/collective_op.h"
#include "src/distributed/membership.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool::distributed {
namespace {

using Action = ir::Collective::Action;

void check_share(std::optional<double> share) {
  if (share && !(*share >= 0 && *share <= 1)) fail("DataParallel", "a share must be from 0 to 1, but is {}", *share);
}

bool is_alone() { return job() == nullptr || skips_kernels(); }

void require_equal_models(const StateDict& state) {
  const auto describe = [&](std::size_t index) {
    if (index >= state.size()) return std::string("nothing more");
    const auto& [name, tensor] = state[index];
    return fmt::format("{} {} {}", name, tensor.dtype(), tensor.shape());
  };
  const auto most = all_reduce(full({}, std::ssize(state)), ReduceOp::max).item<int64_t>();
  for (int64_t index = 0; index < most; ++index) {
    const std::vector<std::string> entries = exchange(describe(index));
    const auto other = std::ranges::find_if(entries, [&](const std::string& each) { return each != entries[0]; });
    if (other == entries.end()) continue;
    fail("DataParallel", "the ranks' models differ: rank 0 has {}, where rank {} has {}", entries[0],
         other - entries.begin(), *other);
  }
}

/// After an error in the middle of a step, in which the other ranks are left waiting.
void abandon(const Tensors& buckets) {
  fall_out_of_step();
  static auto& kept = *new Tensors();  // Sums that are under way still write to them.
  kept.insert(kept.end(), buckets.begin(), buckets.end());
}

Tensors trained_parameters(const optim::Optimizer& optimizer) {
  Tensors params = optimizer.parameters();
  std::erase_if(params, [](const Tensor& param) { return !param.requires_grad(); });
  // Backward mostly comes to the last ones first.
  std::ranges::reverse(params);
  return params;
}

/// Changes when the buckets must be laid out anew, and is the same on ranks whose buckets are.
std::size_t layout_digest(const Tensors& params) {
  std::vector<int64_t> words;
  for (const Tensor& param : params) {
    words.insert(words.end(), {static_cast<int>(param.dtype()), static_cast<int>(param.device().kind())});
    words.insert(words.end(), param.shape().begin(), param.shape().end());
    words.insert(words.end(), param.strides().begin(), param.strides().end());
  }
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes()});
}

}  // namespace

/// Flat tensors, in which each parameter's gradient has a fixed place.
struct DataParallel::Buckets {
  struct Place {
    Tensor param;
    Tensor grad;  ///< A view of the bucket.
    std::size_t bucket;
  };

  Buckets(const Tensors& params, const DataParallelOptions& options) : digest(layout_digest(params)) {
    // They outlast the step that makes them, whatever becomes of it.
    const LazyMode::Scope at_once(nullptr);
    for (auto first = params.begin(); first != params.end();) {
      const DType dtype = options.dtype.value_or(arithmetic_type(first->dtype()));
      const auto is_alike = [&](const Tensor& other) {
        return other.dtype() == first->dtype() && other.device() == first->device();
      };
      auto end = first;
      int64_t count = 0;
      do {
        count += end++->numel();
      } while (end != params.end() && is_alike(*end) && std::cmp_less(count * size_of(dtype), options.bucket_bytes));

      const Tensor& flat = all.emplace_back(zeros({count}, {dtype, first->device()}));
      sizes.push_back(end - first);
      for (int64_t offset = 0; first != end; offset += first++->numel()) {
        positions.emplace(&first->impl(), places.size());
        places.push_back({*first,
                          alias(flat, first->shape(), dense_strides(first->shape(), memory_order(*first)), offset),
                          all.size() - 1});
      }
    }
  }

  bool are_for(const Tensors& params) const {
    const auto is_placed = [](const Tensor& param, const Place& place) {
      return param.is(place.param) && param.device() == place.grad.device();
    };
    return std::ranges::equal(params, places, is_placed) && digest == layout_digest(params);
  }

  /// Fills the buckets and sums them over the ranks, in their order. Returns for each place whether any rank had a
  /// gradient.
  std::vector<std::uint8_t> sum(auto&& pairs, double share) {
    std::vector<std::uint8_t> is_used(places.size());
    std::vector<int64_t> missing = sizes;
    std::size_t started = 0;
    const auto put = [&](const Place& place, const Tensor& grad) {
      // A rank without samples has a loss of NaN.
      const auto weighted = [](Value /*old*/, Value g, Value weight) { return where(weight == 0, 0, g * weight); };
      update_in_place(program_of<3>(weighted), std::array{place.grad, grad, Operand(share).tensor()});
      for (--missing[place.bucket]; started < all.size() && missing[started] == 0; ++started) {
        run_collective({Action::start_sum}, {&all[started], 1});
      }
      // MPI makes progress only within its calls.
      if (started > 0 && !backend_of(all[started - 1].device()).traits.captures_graphs)
        run_collective({Action::advance_sums}, {&all[started - 1], 1});
    };
    for (const auto& [param, grad] : pairs) {
      const auto position = positions.find(&param.impl());
      if (position == positions.end()) continue;
      is_used[position->second] = 1;
      put(places[position->second], grad);
    }
    for (std::size_t position = 0; position < places.size(); ++position) {
      if (is_used[position] == 0) put(places[position], Operand(0.0).tensor());
    }
    job()->all_reduce(View::dense(is_used.data(), DType::u8, {std::ssize(is_used)}), Reducer::max);
    finish_sums();
    return is_used;
  }

  void finish_sums() const {
    for (auto first = all.begin(); first != all.end();) {
      const auto end =
          std::find_if(first, all.end(), [&](const Tensor& each) { return each.device() != first->device(); });
      run_collective({Action::finish_sums}, {std::exchange(first, end), end});
    }
    if (LazyMode* lazy = LazyMode::active()) {
      lazy->on_failure([flats = all](bool was_reached) {
        if (!was_reached) abandon(flats);
      });
    }
  }

  std::size_t digest;
  Tensors all;
  std::vector<int64_t> sizes;  ///< How many places each bucket has.
  std::vector<Place> places;
  std::unordered_map<const TensorImpl*, std::size_t> positions;
};

DataParallel::DataParallel(nn::Module& model, optim::Optimizer& optimizer, const DataParallelOptions& options)
    : model_(model), optimizer_(optimizer), options_(options) {
  if (options.dtype && !is_floating(*options.dtype))
    fail("DataParallel", "gradients cannot be sent as {}", *options.dtype);
  if (job() == nullptr) return;
  StateDict state = model.state_dict();
  std::unordered_map<const TensorImpl*, bool> known;
  for (const NamedTensor& each : state) known[&each.tensor.impl()] = true;
  for (const Tensor& param : optimizer.parameters()) {
    if (!known[&param.impl()]) state.push_back({"a parameter of the optimizer alone,", param});
  }
  require_equal_models(state);
  for (const NamedTensor& each : state) broadcast(each.tensor);
}

DataParallel::DataParallel(DataParallel&& other) noexcept = default;
DataParallel::~DataParallel() = default;

void DataParallel::step(Backward pairs, std::optional<double> share) {
  check_share(share);
  is_alone() ? optimizer_.step(std::move(pairs)) : optimizer_.step(sum_over_ranks(std::move(pairs), share));
}

void DataParallel::step(optim::LossScaler& scaler, const Tensor& loss, std::optional<double> share) {
  check_share(share);
  if (is_alone()) return scaler.step(optimizer_, loss);
  scaler.step(optimizer_, loss, [&](Backward pairs) { return sum_over_ranks(std::move(pairs), share); });
}

std::vector<ParamGrad> DataParallel::sum_over_ranks(Backward pairs, std::optional<double> share) {
  const OriginScope origin("data_parallel");
  const Tensors params = trained_parameters(optimizer_);
  if (!buckets_ || !buckets_->are_for(params)) buckets_ = std::make_unique<Buckets>(params, options_);
  settle_collectives();
  agree_on(fmt::format("a step on {} parameters (layout {:x}, {} buckets)", params.size(), buckets_->digest,
                       buckets_->all.size()));

  std::vector<std::uint8_t> is_used;
  try {
    // The ranks look up different rows of a sparse embedding, so they sum the gradient of its whole table.
    const double weight = share.value_or(1.0 / size());
    is_used = has_sparse_lookups() ? buckets_->sum(with_whole_tables(std::move(pairs)), weight)
                                   : buckets_->sum(pairs, weight);
  } catch (...) {
    abandon(buckets_->all);
    throw;
  }
  std::vector<ParamGrad> sums;
  for (std::size_t position = 0; position < is_used.size(); ++position) {
    if (is_used[position] != 0) sums.push_back({buckets_->places[position].param, buckets_->places[position].grad});
  }
  return sums;
}

void DataParallel::average_buffers() {
  if (job() == nullptr) return;
  for (const auto& [name, buffer] : model_.named_buffers()) {
    if (is_floating(buffer.dtype())) buffer.copy_(all_reduce(buffer.to(DType::f64), ReduceOp::mean));
  }
}

}  // namespace spool::distributed
