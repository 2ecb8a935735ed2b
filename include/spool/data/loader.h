#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include "spool/data/dataset.h"
#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::data {

/// One process's part of each batch; see `distributed::shard`.
struct Shard {
  int rank = 0;
  int count = 1;
  std::function<std::int64_t(std::int64_t)> agree = nullptr;  ///< Gives every process the first one's number.
};

struct LoaderOptions {
  std::int64_t batch_size = 1;  ///< Over all shards together.
  bool shuffle = false;
  int num_workers = 0;  ///< Threads that read ahead. The batches do not depend on how many there are.
  bool drop_last = false;
  int prefetch_factor = 2;  ///< How many batches are read ahead for each worker.
  /// Lets a field's first axis differ between samples: each is padded at its end, to the batch's longest.
  std::optional<Number> pad_value = std::nullopt;
  std::optional<Device> device = std::nullopt;  ///< Where batches are moved. To CUDA, they go through pinned memory.
  /// For the order, and for random numbers within the dataset. By default it is drawn from the generator.
  std::optional<std::int64_t> seed = std::nullopt;
  Shard shard = {};
};

/// The part of a loader that does not depend on the number of fields.
class LoaderBase {
 public:
  /// The number of batches in an epoch.
  std::int64_t size() const;

  /// How many epochs have been iterated to their end.
  std::int64_t epoch() const { return epoch_; }

  /// How many batches of this epoch have been handed out.
  std::int64_t position() const { return position_; }

  /// This shard's share of the samples in the batch that was handed out last.
  double share() const;

  /// After loading, the loop that is under way, or else the next, goes on where the saved one stood. Any other loop
  /// starts from the beginning.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

  /// For Spool's own use.
  void load_revocably(const StateDict& state, spool::detail::Undo& undo);

 protected:
  /// One loop over the batches, with its workers.
  class Pass {
   public:
    explicit Pass(LoaderBase& loader);
    Pass(Pass&& other) noexcept;
    Pass& operator=(Pass&& other) noexcept;
    ~Pass();

    /// Nothing at the end. An error from the dataset is thrown at its batch's turn.
    Source::Fields next();

   private:
    struct State;
    std::unique_ptr<State> state_;
  };

  LoaderBase(Source source, LoaderOptions options);

 private:
  Source source_;
  LoaderOptions options_;
  std::int64_t seed_;
  std::int64_t epoch_ = 0;
  std::int64_t passes_ = 0;  ///< Loops begun, each of which has an order of its own.
  std::int64_t pass_ = 0;    ///< The loop that `position_` is in.
  std::int64_t position_ = 0;
  bool resumes_ = false;
};

/// Batches of a dataset, each field stacked along a new first axis: `for (auto [images, labels] : loader)`.
template <std::size_t kFields>
class Loader : public LoaderBase {
 public:
  class Iterator {
   public:
    using value_type = std::array<Tensor, kFields>;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Loader& loader) : pass_(loader) { ++*this; }

    const value_type& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_.reset();
      if (Source::Fields fields = pass_.next(); !fields.empty())
        batch_ = Dataset<kFields>::as_sample(std::move(fields));
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    Pass pass_;
    std::optional<value_type> batch_;
  };

  explicit Loader(const Dataset<kFields>& dataset, const LoaderOptions& options = {})
      : LoaderBase(dataset.source(), options) {}

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }
};

}  // namespace spool::data
#pragma GCC visibility pop
