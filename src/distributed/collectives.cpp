#include <algorithm>
#include <limits>

#include "spool/distributed.h"
#include "spool/ops/elementwise.h"
#include "src/base/error.h"
#include "src/dispatch/context.h"
#include "src/distributed/collective_op.h"
#include "src/distributed/membership.h"
#include "src/ops/layout/copy.h"
#include "src/runtime/devices.h"
#include "src/tensor/tensor_impl.h"

namespace spool::distributed {
namespace {

/// Row-major, since ranks may lay the same tensor out differently.
Tensor own_copy(const Tensor& x) { return copy_in_order(detach(x), all_axes(x.dim())); }

using Action = ir::Collective::Action;

void collectively(std::string_view op, const ir::Collective::Settings& settings,
                  std::initializer_list<Tensor> tensors) {
  const OriginScope origin(op);
  if (job() != nullptr) run_collective(settings, tensors);
}

void meet_at(const std::string& action) {
  settle_collectives();
  agree_on(action);
}

}  // namespace

int rank() { return job() != nullptr ? job()->rank : 0; }
int size() { return job() != nullptr ? job()->size : 1; }
int local_rank() { return job() != nullptr ? job()->local_rank : 0; }

Device device() {
  static const Device own = job() != nullptr ? best_device(local_rank()) : Device::best();
  return own;
}

Tensor all_reduce(const Tensor& x, ReduceOp op) {
  constexpr std::array kReducers{Reducer::sum, Reducer::sum, Reducer::max, Reducer::min};
  const Reducer reducer = kReducers.at(static_cast<int>(op));
  // Partial sums must neither overflow nor be rounded to 16 bits.
  const DType dtype = x.dtype();
  Tensor result = own_copy(x.to(op == ReduceOp::mean && is_floating(dtype) ? DType::f64 : arithmetic_type(dtype)));
  collectively("all_reduce", {Action::all_reduce, reducer, op == ReduceOp::mean, dtype}, {result});
  if (op == ReduceOp::mean) result = result / size();
  if (!is_floating(dtype)) return reducer == Reducer::sum ? result : result.to(dtype);
  // NCCL's maximum and minimum drop NaN.
  if (reducer != Reducer::sum && x.device().kind() == Device::Kind::cuda)
    result = where(all_reduce(isnan(x), ReduceOp::max), std::numeric_limits<double>::quiet_NaN(), result);
  return result.to(dtype);
}

Tensor all_gather(const Tensor& x) {
  const Tensor own = own_copy(x).unsqueeze(0);
  Shape shape = own.shape();
  shape[0] = size();
  Tensor all = own_copy(own.expand(shape));
  collectively("all_gather", {.action = Action::all_gather, .dtype = x.dtype()}, {own, all});
  return all;
}

void broadcast(const Tensor& x, int root) {
  if (root < 0 || root >= size()) fail("broadcast", "there is no rank {} among {}", root, size());
  const Tensor dense = own_copy(x);
  collectively("broadcast", {.action = Action::broadcast, .dtype = x.dtype(), .root = root}, {dense});
  const NoGrad unrecorded;
  if (rank() != root) x.copy_(dense);
}

void barrier() {
  if (job() != nullptr) meet_at("barrier");
}

double mean(double total, double count) {
  const std::vector<double> sums = all_reduce(tensor({count == 0 ? 0 : total, count})).to_vector<double>();
  return sums[0] / sums[1];
}

data::Shard shard() {
  const auto first_ranks = [](int64_t number) {
    const Tensor shared = full({}, number);
    broadcast(shared);
    return shared.item<int64_t>();
  };
  return {rank(), size(), first_ranks};
}

void on_first_rank(const std::function<void()>& action) {
  if (job() == nullptr) return action();
  meet_at("on_first_rank");
  try {
    if (rank() == 0) action();
  } catch (const std::exception& error) {
    exchange(fmt::format("on rank 0: {}", error.what()));
    throw;
  }
  if (const std::string failure = exchange("")[0]; !failure.empty()) throw Error(failure);
}

}  // namespace spool::distributed
