#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/data/feed.h"

// A stream's order depends on the seed alone, so its place is one number: how many samples have been handed out. To
// resume, it is opened anew and that many are passed over, which also fills the shuffle buffer as it was.

namespace spool::data {
namespace {

using Draw = detail::Feed::Draw;

/// An open stream, with its shuffle buffer.
class Cursor {
 public:
  Cursor(const StreamSource& source, std::uint64_t seed, int64_t buffer_size)
      : seed_(seed), buffer_size_(std::max<int64_t>(buffer_size, 1)) {
    const LocalRandom random({.seed = seed, .offset = kReaderOffset});
    reader_ = source.open();
  }

  std::uint64_t seed() const { return seed_; }
  int64_t taken() const { return taken_; }

  /// Whether so many samples are left, or else an error is, which `take` will throw.
  bool has(int64_t count) {
    while (std::ssize(ready_) < count && draw()) continue;
    return std::ssize(ready_) >= count || !error_.empty();
  }

  /// Fewer at the end.
  std::vector<Draw> take(int64_t count) {
    if (has(count) && std::ssize(ready_) < count) fail("Loader", "sample {}: {}", read_, error_);
    const auto end = ready_.begin() + std::min(count, std::ssize(ready_));
    std::vector<Draw> draws(std::make_move_iterator(ready_.begin()), std::make_move_iterator(end));
    ready_.erase(ready_.begin(), end);
    taken_ += std::ssize(draws);
    return draws;
  }

  /// Tells whether there were so many.
  bool skip(int64_t count) {
    while (count > 0 && !take(1).empty()) --count;
    return count == 0;
  }

 private:
  /// Moves a sample from the buffer to those that are ready, if there is one.
  bool draw() {
    while (reader_ && std::ssize(buffer_) < buffer_size_) read();
    if (buffer_.empty() || !error_.empty()) return false;
    const std::uint64_t choice = derived_seed(seed_, kOrderOffset + taken_ + ready_.size());
    std::swap(buffer_[choice % buffer_.size()], buffer_.back());
    ready_.push_back(std::move(buffer_.back()));
    buffer_.pop_back();
    return true;
  }

  void read() {
    const std::uint64_t seed = derived_seed(seed_, read_);
    const LocalRandom random({.seed = seed, .offset = kReaderOffset});
    try {
      if (StreamSource::Deferred sample = reader_()) return buffer_.push_back({read_++, seed, std::move(sample)});
    } catch (const std::exception& error) {
      error_ = *error.what() != '\0' ? error.what() : "the reader failed";
    }
    reader_ = nullptr;
  }

  std::uint64_t seed_;
  int64_t buffer_size_;
  StreamSource::Reader reader_;  ///< Null once it has ended or failed.
  std::string error_;
  std::vector<Draw> buffer_;
  std::deque<Draw> ready_;
  int64_t read_ = 0;
  int64_t taken_ = 0;
};

class StreamFeed : public detail::Feed {
 public:
  StreamFeed(StreamSource source, const LoaderOptions& options, detail::Collate collate)
      : Feed(options, std::move(collate)), source_(std::move(source)) {
    if (options.weights.defined() || options.num_samples || !options.replacement || options.lengths.defined() ||
        options.max_tokens)
      fail("Loader", "weights, lengths and their options need a dataset, since a stream can only be read in order");
    if (options.shuffle_buffer < (options.shuffle ? 1 : 0))
      fail("Loader", "to shuffle a stream, give a positive shuffle_buffer, and not {}", options.shuffle_buffer);
  }

  int64_t samples() const override { return -1; }
  int64_t batches() const override { return options().max_batches.value_or(kEnd); }
  int64_t fingerprint() const override { return options().shuffle_buffer; }
  std::unique_ptr<Epoch> start(const Place& place) override { return std::make_unique<Running>(*this, place); }

 private:
  class Running : public Epoch {
   public:
    Running(StreamFeed& feed, const Place& place)
        : feed_(feed), cursor_(feed.cursor_at(place)), batch_size_(feed.options().batch_size), next_(place.position) {
      for (int64_t batch = 0; batch < place.position; ++batch) {
        if (take_batch().empty()) fail_for_length(*cursor_);
      }
      if (cursor_->taken() == 0 && !cursor_->has(least_batch()))
        fail("Loader", "the stream makes no batch of {}", batch_size_);
    }

    std::optional<Batch> read(int64_t batch) override {
      std::unique_lock lock(mutex_);
      // Workers may come out of turn. Whichever is first reads for those before it, so that none waits for another.
      for (; next_ <= batch; ++next_) taken_.emplace(next_, take_batch());
      const std::vector<Draw> draws = std::move(taken_.extract(batch).mapped());
      lock.unlock();
      return draws.empty() ? std::nullopt : std::optional(feed_.assemble(draws));
    }

    int64_t finish() override {
      const std::lock_guard lock(mutex_);
      if (!cursor_->has(least_batch())) return 0;
      const int64_t consumed = cursor_->taken();
      const std::lock_guard pausing(feed_.mutex_);
      feed_.paused_ = std::move(cursor_);
      return consumed;
    }

   private:
    int64_t least_batch() const { return feed_.options().drop_last ? batch_size_ : 1; }

    std::vector<Draw> take_batch() {
      return cursor_->has(least_batch()) ? cursor_->take(batch_size_) : std::vector<Draw>();
    }

    StreamFeed& feed_;
    std::unique_ptr<Cursor> cursor_;
    int64_t batch_size_;
    int64_t next_;
    std::map<int64_t, std::vector<Draw>> taken_;
    std::mutex mutex_;
  };

  [[noreturn]] static void fail_for_length(const Cursor& cursor) {
    fail("Loader",
         "the stream ends after {} samples, before the place that was saved; it must give the same samples each time "
         "that it is opened",
         cursor.taken());
  }

  /// At the start of the place's epoch.
  std::unique_ptr<Cursor> cursor_at(const Place& place) {
    std::unique_lock lock(mutex_);
    std::unique_ptr<Cursor> cursor = std::move(paused_);
    lock.unlock();
    if (cursor && cursor->seed() == place.seed && cursor->taken() == place.consumed) return cursor;
    cursor.reset();  // Its file is closed before the next is opened.
    cursor = std::make_unique<Cursor>(source_, place.seed, options().shuffle_buffer);
    if (!cursor->skip(place.consumed)) fail_for_length(*cursor);
    return cursor;
  }

  StreamSource source_;
  std::unique_ptr<Cursor>
      paused_;        ///< Where `max_batches` has ended an epoch, so that the next need not read up to it.
  std::mutex mutex_;  ///< Copies of a loader share their feed.
};

}  // namespace

StreamSource StreamSource::take(int64_t count) const {
  if (count < 0) fail("Stream", "cannot take {} samples", count);
  return {[open = open, count]() -> Reader {
    return [next = open(), left = count]() mutable { return left-- > 0 ? next() : nullptr; };
  }};
}

std::shared_ptr<detail::Feed> feed_of(StreamSource source, const LoaderOptions& options, detail::Collate collate) {
  return std::make_shared<StreamFeed>(std::move(source), options, std::move(collate));
}

}  // namespace spool::data
