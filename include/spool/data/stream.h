#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "spool/data/dataset.h"

#pragma GCC visibility push(default)
namespace spool::data {

/// A stream without the number of its fields in its type.
struct StreamSource {
  /// A sample that has been read, but not yet mapped.
  using Deferred = std::function<Source::Fields()>;
  /// Gives the next sample, or null at the end.
  using Reader = std::function<Deferred()>;

  std::function<Reader()> open;

  StreamSource take(std::int64_t count) const;
};

/// Samples of `kFields` tensors that can only be read in order, and that may have no end. It is a cheap value, made
/// from a function that opens the data and gives a reader, which gives each sample and then nothing:
///
///     data::Stream squares([] {
///       return [i = 0]() mutable { return ++i <= 100 ? std::optional(std::array{full({}, i * i)}) : std::nullopt; };
///     });
///
/// Each reader must give the same samples, but for the random numbers that it draws from Spool. It is called by one
/// thread at a time. Every shard reads all the samples, and resuming reads them again up to the saved one; so leave
/// costly work to `map`, which runs on all workers, and only for the samples that are handed out.
template <std::size_t kFields>
class Stream {
 public:
  using Sample = std::array<Tensor, kFields>;

  explicit Stream(StreamSource source) : source_(std::move(source)) {}

  template <std::invocable Open>
  explicit Stream(Open open) {
    source_.open = [open = std::make_shared<Open>(std::move(open))]() -> StreamSource::Reader {
      return [next = std::make_shared<std::invoke_result_t<Open&>>((*open)())]() -> StreamSource::Deferred {
        std::optional<Sample> sample = (*next)();
        if (!sample) return nullptr;
        return [sample = *std::move(sample)] { return Source::Fields(sample.begin(), sample.end()); };
      };
    };
  }

  /// Applies a function to each sample as it is handed out. It takes the fields as arguments, and gives an array.
  template <class Function>
  auto map(Function function) const {
    const auto apply = [function = std::make_shared<const Function>(std::move(function))](Source::Fields fields) {
      return std::apply(*function, Dataset<kFields>::as_sample(std::move(fields)));
    };
    const auto open = [source = source_, apply]() -> StreamSource::Reader {
      return [next = source.open(), apply]() -> StreamSource::Deferred {
        StreamSource::Deferred sample = next();
        if (!sample) return nullptr;
        return [sample = std::move(sample), apply] {
          const auto mapped = apply(sample());
          return Source::Fields(mapped.begin(), mapped.end());
        };
      };
    };
    return Stream<std::tuple_size_v<decltype(apply({}))>>(StreamSource{open});
  }

  /// The first `count` samples, or all if there are fewer.
  Stream take(std::int64_t count) const { return Stream(source_.take(count)); }

  const StreamSource& source() const { return source_; }

 private:
  StreamSource source_;
};

template <std::invocable Open>
Stream(Open) -> Stream<std::tuple_size_v<typename std::invoke_result_t<std::invoke_result_t<Open&>&>::value_type>>;

}  // namespace spool::data
#pragma GCC visibility pop
