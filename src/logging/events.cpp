#include "src/logging/events.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "spool/data/images.h"
#include "spool/grad_mode.h"
#include "src/base/error.h"

namespace spool::logging {
namespace {

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
namespace event {
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
}
namespace session_log {
constexpr int kStatus = 1, kStatusStart = 1;
}
namespace summary {
constexpr int kValue = 1;
}
namespace value {
constexpr int kTag = 1, kSimpleValue = 2, kImage = 4, kHistogram = 5;
}
namespace image {
constexpr int kHeight = 1, kWidth = 2, kColorspace = 3, kEncoded = 4;
}
namespace histogram {
constexpr int kMin = 1, kMax = 2, kCount = 3, kSum = 4, kSumOfSquares = 5, kBucketLimit = 6, kBucket = 7;
}

/// A protobuf message that is put together field by field, so that the build needs no generated code.
class Message {
 public:
  Message& integer(int field, std::int64_t number) {
    fields_.AddVarint(field, number);
    return *this;
  }
  Message& real32(int field, float number) {
    fields_.AddFixed32(field, std::bit_cast<std::uint32_t>(number));
    return *this;
  }
  Message& real64(int field, double number) {
    fields_.AddFixed64(field, std::bit_cast<std::uint64_t>(number));
    return *this;
  }
  Message& bytes(int field, const std::string& contents) {
    fields_.AddLengthDelimited(field, contents);
    return *this;
  }
  Message& message(int field, const Message& inner) { return bytes(field, inner.encoded()); }

  std::string encoded() const {
    std::string contents;
    if (!fields_.SerializeToString(&contents)) fail("SummaryWriter", "an entry is too large for an event file");
    return contents;
  }

 private:
  google::protobuf::UnknownFieldSet fields_;
};

template <class Integer>
std::string little_endian(Integer number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(number)>>(number);
  return {bytes.begin(), bytes.end()};
}

/// The bytes, and then their CRC-32C, masked as the format asks. zlib and libdeflate have only the other CRC-32.
std::string with_checksum(const std::string& bytes) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ (table[byte] % 2 * 0x82F63B78);
    }
    return table;
  }();
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kTable[(crc ^ byte) % 256] ^ (crc >> 8);
  return bytes + little_endian<std::uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string record(Moment moment, int field, const std::string& contents) {
  const std::string bytes = Message()
                                .real64(event::kWallTime, moment.wall_time)
                                .integer(event::kStep, moment.step)
                                .bytes(field, contents)
                                .encoded();
  return with_checksum(little_endian<std::uint64_t>(bytes.size())) + with_checksum(bytes);
}

std::string summary_record(Moment moment, const std::string& tag, Message& value) {
  return record(moment, event::kSummary, Message().message(summary::kValue, value.bytes(value::kTag, tag)).encoded());
}

/// Calls `visit` with each finite element of a vector, which is converted a piece at a time.
void for_each_finite(const Tensor& values, const auto& visit) {
  constexpr std::int64_t kPiece = 1 << 16;
  for (std::int64_t start = 0; start < values.numel(); start += kPiece) {
    for (const double each : values.slice(0, start, start + kPiece).to_vector<double>()) {
      if (std::isfinite(each)) visit(each);
    }
  }
}

}  // namespace

std::string version_record(Moment moment) { return record(moment, event::kFileVersion, "brain.Event:2"); }

std::string restart_record(Moment moment) {
  return record(moment, event::kSessionLog,
                Message().integer(session_log::kStatus, session_log::kStatusStart).encoded());
}

std::string scalar_record(Moment moment, const std::string& tag, double value) {
  return summary_record(moment, tag, Message().real32(value::kSimpleValue, static_cast<float>(value)));
}

std::string histogram_record(Moment moment, const std::string& tag, const Tensor& values, std::int64_t bins) {
  const Tensor elements = detach(values).to(Device::cpu()).reshape({values.numel()});
  double lowest = 0;
  double highest = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for_each_finite(elements, [&](double each) {
    lowest = count == 0 ? each : std::min(lowest, each);
    highest = count == 0 ? each : std::max(highest, each);
    count += 1;
    sum += each;
    squares += each * each;
  });

  // Halves keep the width finite for any two doubles.
  const double half_width = highest / 2 - lowest / 2;
  std::vector<double> buckets(half_width > 0 ? bins : 1);
  const auto size = static_cast<double>(buckets.size());
  for_each_finite(elements, [&](double each) {
    const double place = half_width > 0 ? (each / 2 - lowest / 2) / half_width * size : 0;
    buckets[std::min(static_cast<std::size_t>(place), buckets.size() - 1)] += 1;
  });

  using namespace histogram;
  Message message;
  message.real64(kMin, lowest)
      .real64(kMax, highest)
      .real64(kCount, count)
      .real64(kSum, sum)
      .real64(kSumOfSquares, squares);
  for (std::size_t index = 0; index < buckets.size(); ++index) {
    message.real64(kBucketLimit, std::lerp(lowest, highest, static_cast<double>(index + 1) / size));
    message.real64(kBucket, buckets[index]);
  }
  return summary_record(moment, tag, Message().message(value::kHistogram, message));
}

std::string image_record(Moment moment, const std::string& tag, const Tensor& image) {
  Message message;
  message.bytes(image::kEncoded, data::encode_png(image));
  message.integer(image::kHeight, image.size(-2)).integer(image::kWidth, image.size(-1));
  message.integer(image::kColorspace, image.dim() == 2 ? 1 : image.size(0));
  return summary_record(moment, tag, Message().message(value::kImage, message));
}

}  // namespace spool::logging
