#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "spool/data/loader.h"
#include "src/ir/philox.h"

// A loader keeps its place and runs the workers. Its feed, of a dataset or of a stream, says what each batch holds.

namespace spool::data {

using std::int64_t;
using Fields = Source::Fields;

/// Another seed, which is unrelated for each number.
inline std::uint64_t derived_seed(std::uint64_t seed, std::uint64_t number) {
  return random_element<int64_t>(philox(seed, number), 0);
}

// The offsets at which each use of a seed takes its random numbers. The samples' own start at 0.
inline constexpr std::uint64_t kOrderOffset = std::uint64_t{1} << 63;
inline constexpr std::uint64_t kReaderOffset = std::uint64_t{1} << 62;
inline constexpr std::uint64_t kCollateOffset = std::uint64_t{1} << 61;

/// One shard's part of a batch.
struct Batch {
  Fields fields;
  double share = 1;
};

/// Where an epoch starts, or goes on.
struct Place {
  std::uint64_t seed = 0;
  int64_t consumed = 0;  ///< The samples of a stream that earlier epochs have taken.
  int64_t position = 0;  ///< The batches of this epoch that have been handed out.
};

class Epoch {
 public:
  virtual ~Epoch() = default;

  /// Nothing if there are fewer batches. It is called once for each, from any thread.
  virtual std::optional<Batch> read(int64_t batch) = 0;

  /// After the last batch: the `consumed` of the next epoch, or 0 if that starts anew.
  virtual int64_t finish() { return 0; }
};

class detail::Feed {
 public:
  /// Throws for options that fit neither a dataset nor a stream.
  Feed(LoaderOptions options, Collate collate);
  virtual ~Feed() = default;

  const LoaderOptions& options() const { return options_; }

  /// -1 for a stream.
  virtual int64_t samples() const = 0;
  /// The most batches that an epoch has, which may be `kEnd`.
  virtual int64_t batches() const = 0;
  /// A checksum of what decides the order, beyond the sizes, `shuffle` and `drop_last`. 0 if there is nothing.
  virtual int64_t fingerprint() const = 0;
  /// The epoch refers to this feed.
  virtual std::unique_ptr<Epoch> start(const Place& place) = 0;

  /// The positions in a batch of `whole` samples that this shard takes.
  struct Stretch {
    int64_t first;
    int64_t count;
    double share;
  };
  Stretch stretch_of(int64_t whole) const;

  /// A sample that has been chosen for a batch.
  struct Draw {
    int64_t index;  ///< In the dataset or the stream.
    std::uint64_t seed;
    StreamSource::Deferred read;
  };
  /// Reads this shard's part of the samples, and puts them together.
  Batch assemble(const std::vector<Draw>& draws) const;

  bool has_collate() const { return collate_ != nullptr; }

 private:
  Fields stacked(std::vector<Fields> samples, std::span<const Draw> draws) const;

  LoaderOptions options_;
  Collate collate_;
};

std::shared_ptr<detail::Feed> feed_of(Source source, const LoaderOptions& options, detail::Collate collate);
std::shared_ptr<detail::Feed> feed_of(StreamSource source, const LoaderOptions& options, detail::Collate collate);

}  // namespace spool::data
