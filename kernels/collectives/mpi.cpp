#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <deque>
#include <future>
#include <thread>
#include <vector>

#include "src/base/error.h"
#include "src/ir/convert.h"
#include "src/runtime/collectives.h"

namespace spool {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI", "{}", text.data());
}

/// MPI has no 16-bit floats, and leaves open what its maximum makes of NaN.
template <class Stored, Reducer kReducer>
MPI_Op own_operation() {
  static MPI_Op operation = [] {
    MPI_User_function* fold = [](void* from, void* into, int* count, MPI_Datatype* /*type*/) {
      using Wide = std::conditional_t<sizeof(Stored) == 8, double, float>;
      const auto* values = static_cast<const Stored*>(from);
      auto* totals = static_cast<Stored*>(into);
      for (int index = 0; index < *count; ++index) {
        totals[index] = convert<Stored>(folded(kReducer, convert<Wide>(totals[index]), convert<Wide>(values[index])));
      }
    };
    MPI_Op created = MPI_OP_NULL;
    check(MPI_Op_create(fold, 1, &created));
    return created;
  }();
  return operation;
}

template <Reducer kReducer>
MPI_Op operation_for(DType dtype, MPI_Op standard) {
  if (dtype == DType::bf16) return own_operation<BFloat16, kReducer>();
  if (dtype == DType::f16) return own_operation<Float16, kReducer>();
  if (kReducer == Reducer::sum || !is_floating(dtype)) return standard;
  return dtype == DType::f32 ? own_operation<float, kReducer>() : own_operation<double, kReducer>();
}

MPI_Op operation_for(DType dtype, Reducer reducer) {
  if (reducer == Reducer::sum) return operation_for<Reducer::sum>(dtype, MPI_SUM);
  return reducer == Reducer::max ? operation_for<Reducer::max>(dtype, MPI_MAX)
                                 : operation_for<Reducer::min>(dtype, MPI_MIN);
}

MPI_Datatype type_for(DType dtype) {
  const std::array types{MPI_UINT8_T, MPI_UINT8_T,  MPI_INT8_T,   MPI_INT16_T, MPI_INT32_T,
                         MPI_INT64_T, MPI_UINT16_T, MPI_UINT16_T, MPI_FLOAT,   MPI_DOUBLE};
  return types.at(static_cast<int>(dtype));
}

// MPI allocates as much memory as it is given to reduce. For a few small pieces at a time, that memory is reused and
// stays in cache; for whole buckets, the system would have to map it anew at each step.
constexpr int64_t kPieceBytes = 1 << 20;
constexpr std::size_t kPiecesUnderWay = 8;

struct Piece {
  void* data;
  int count;
  DType dtype;
};

std::vector<Piece> pieces_of(const View& values) {
  const int64_t most = kPieceBytes / size_of(values.dtype);
  std::vector<Piece> pieces;
  for (int64_t first = 0; first < values.shape.numel(); first += most) {
    pieces.push_back({values.data + first * size_of(values.dtype),
                      static_cast<int>(std::min(most, values.shape.numel() - first)), values.dtype});
  }
  return pieces;
}

/// Starts MPI, and later ends it. The standard wants both on one thread, and the program's may be any two.
class Session {
 public:
  /// The status of MPI_Init_thread, once it has returned.
  int status() { return status_.get(); }

  void end() {
    may_end_.set_value();
    thread_.join();
  }

 private:
  std::promise<int> started_;
  std::future<int> status_ = started_.get_future();
  std::promise<void> may_end_;
  std::future<void> end_ = may_end_.get_future();
  std::thread thread_{[this] {
    int provided = 0;
    started_.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    end_.wait();
    MPI_Finalize();
  }};
};

class MpiJob final : public Job {
 public:
  MpiJob() {
    int was_started = 0;
    check(MPI_Initialized(&was_started));
    if (was_started == 0) check((session_ = new Session())->status());
    check(MPI_Query_thread(&thread_level_));
    require_allowed_thread();
    for (MPI_Comm* own : {&blocking_, &background_}) {
      check(MPI_Comm_dup(MPI_COMM_WORLD, own));
      check(MPI_Comm_set_errhandler(*own, MPI_ERRORS_RETURN));
    }
    check(MPI_Comm_rank(blocking_, &rank));
    check(MPI_Comm_size(blocking_, &size));
    meet_neighbours();
  }

  void all_reduce(const View& values, Reducer reducer) override {
    for (const auto& [data, count, dtype] : pieces_of(values))
      check(MPI_Allreduce(MPI_IN_PLACE, data, count, type_for(dtype), operation_for(dtype, reducer), blocking_));
  }

  void broadcast(const View& values, int root) override {
    for (const auto& [data, count, dtype] : pieces_of(values))
      check(MPI_Bcast(data, count, type_for(dtype), root, blocking_));
  }

  // Every action starts with one of these, in which the ranks agree on it.
  void all_gather(const View& own, const View& all) override {
    require_allowed_thread();
    if (own.shape.numel() > INT_MAX) fail("all_gather", "a rank's tensor may have at most {} elements", INT_MAX);
    const auto count = static_cast<int>(own.shape.numel());
    check(MPI_Allgather(own.data, count, type_for(own.dtype), all.data, count, type_for(own.dtype), blocking_));
  }

  void start_sum(const View& values) override {
    std::ranges::copy(pieces_of(values), std::back_inserter(waiting_));
    advance_sums();
  }

  // MPI makes progress only within its calls.
  void advance_sums() override {
    for (int is_done = 1; is_done != 0;) {
      for (; !waiting_.empty() && under_way_.size() < kPiecesUnderWay; waiting_.pop_front()) {
        const auto [data, count, dtype] = waiting_.front();
        check(MPI_Iallreduce(MPI_IN_PLACE, data, count, type_for(dtype), operation_for(dtype, Reducer::sum),
                             background_, &under_way_.emplace_back()));
      }
      if (under_way_.empty()) return;
      check(MPI_Test(&under_way_.front(), &is_done, MPI_STATUS_IGNORE));
      if (is_done != 0) under_way_.pop_front();
    }
  }

  void finish_sums() override {
    while (!under_way_.empty()) advance_sums();
  }

  bool is_open() const override {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return has_ended == 0;
  }

  void leave() override {
    if (session_ != nullptr) session_->end();
  }

  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  void require_allowed_thread() const {
    int is_main = 1;
    if (thread_level_ < MPI_THREAD_SERIALIZED) check(MPI_Is_thread_main(&is_main));
    if (is_main == 0)
      fail("MPI", "it was started without MPI_THREAD_SERIALIZED, so only the thread that started it may call it");
  }

  void meet_neighbours() {
    MPI_Comm machine = MPI_COMM_NULL;
    int neighbours = 0;
    check(MPI_Comm_split_type(blocking_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine));
    check(MPI_Comm_rank(machine, &local_rank));
    check(MPI_Comm_size(machine, &neighbours));
    cpu_set_t own{};
    sched_getaffinity(0, sizeof(own), &own);
    std::vector<cpu_set_t> all(neighbours);
    check(MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, machine));
    check(MPI_Comm_free(&machine));
    const auto overlaps = [&](cpu_set_t other) {
      CPU_AND(&other, &other, &own);
      return CPU_COUNT(&other) > 0;
    };
    ranks_on_own_cores = std::max<int>(std::ranges::count_if(all, overlaps), 1);
  }

  Session* session_ = nullptr;  ///< Null if the program started MPI itself. Like the job, it is never destroyed.
  int thread_level_ = MPI_THREAD_SINGLE;
  // Ranks start their sums at different points among their other calls, so those have a communicator of their own.
  MPI_Comm blocking_ = MPI_COMM_NULL;
  MPI_Comm background_ = MPI_COMM_NULL;
  std::deque<Piece> waiting_;
  std::deque<MPI_Request> under_way_;
};

}  // namespace
}  // namespace spool

extern "C" [[gnu::visibility("default")]] spool::Job* spool_join_job_v1() { return new spool::MpiJob(); }
