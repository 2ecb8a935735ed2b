#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include "spool/data/dataset.h"
#include "spool/data/stream.h"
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
  /// In place of `pad_value`: one for each field, or `std::nullopt` for a field that is not padded.
  std::vector<std::optional<Number>> pad_values = {};
  /// An epoch ends after so many batches. A dataset then starts anew, and a stream goes on where it stood.
  std::optional<std::int64_t> max_batches = std::nullopt;

  // For a dataset.

  /// [samples], not negative. An epoch draws its samples at random, in proportion to these.
  Tensor weights = {};
  std::optional<std::int64_t> num_samples = std::nullopt;  ///< How many it draws; by default as many as there are.
  bool replacement = true;                                 ///< Whether it may draw a sample again.
  /// [samples], whole numbers. A batch gets samples of like length, and `shuffle` also shuffles the batches.
  Tensor lengths = {};
  /// With `lengths`: a batch also ends before its size times its longest length would be more than this.
  std::optional<std::int64_t> max_tokens = std::nullopt;

  // For a stream.

  /// So many samples are held back, and each one that is handed out is drawn from among them.
  std::int64_t shuffle_buffer = 0;
};

/// Stacks sequences along a new first axis, each padded at its end to the longest: [count, longest, ...].
Tensor stack_padded(const std::vector<Tensor>& sequences, Number pad_value = 0);

namespace detail {

/// Makes a batch's fields from its samples.
using Collate = std::function<Source::Fields(std::vector<Source::Fields>)>;

class Feed;

}  // namespace detail

/// The part of a loader that does not depend on the number of fields.
class LoaderBase {
 public:
  /// The number of batches in an epoch. For a stream it is `max_batches`, which an epoch may fall short of, and without
  /// that it throws.
  std::int64_t size() const;

  /// How many epochs have been iterated to their end.
  std::int64_t epoch() const { return epoch_; }

  /// How many batches of this epoch have been handed out.
  std::int64_t position() const { return position_; }

  /// This shard's share of the samples in the batch that was handed out last.
  double share() const { return share_; }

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

  LoaderBase(Source source, const LoaderOptions& options, detail::Collate collate = nullptr);
  LoaderBase(StreamSource source, const LoaderOptions& options, detail::Collate collate = nullptr);

 private:
  LoaderBase(std::shared_ptr<detail::Feed> feed, const LoaderOptions& options);

  std::shared_ptr<detail::Feed> feed_;
  std::int64_t seed_;
  std::int64_t epoch_ = 0;
  std::int64_t passes_ = 0;  ///< Loops begun, each of which has an order of its own.
  std::int64_t pass_ = 0;    ///< The loop that `position_` is in.
  std::int64_t position_ = 0;
  std::int64_t consumed_ = 0;  ///< The samples of a stream that earlier epochs of that loop have taken.
  bool resumes_ = false;
  double share_;
};

/// Batches of a dataset or a stream, each field stacked along a new first axis: `for (auto [images, labels] : loader)`.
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
  explicit Loader(const Stream<kFields>& stream, const LoaderOptions& options = {})
      : LoaderBase(stream.source(), options) {}

  /// `collate` makes the batches: from a `std::vector` of samples, an array of any number of tensors. The workers call
  /// it, and its random numbers come from the loader's seed. A shard that has no part in a batch gets one of another
  /// shard's samples, with a `share()` of 0.
  template <class Data, std::invocable<std::vector<typename Data::Sample>> Collate>
  Loader(const Data& data, const LoaderOptions& options, Collate collate)
      : LoaderBase(data.source(), options, [collate](std::vector<Source::Fields> all) {
          std::vector<typename Data::Sample> samples;
          for (Source::Fields& each : all)
            samples.push_back(Dataset<std::tuple_size_v<typename Data::Sample>>::as_sample(std::move(each)));
          const std::array<Tensor, kFields> batch = collate(std::move(samples));
          return Source::Fields(batch.begin(), batch.end());
        }) {}

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }
};

template <class Data, class Collate>
Loader(const Data&, const LoaderOptions&, Collate)
    -> Loader<std::tuple_size_v<std::invoke_result_t<Collate, std::vector<typename Data::Sample>>>>;

}  // namespace spool::data
#pragma GCC visibility pop
