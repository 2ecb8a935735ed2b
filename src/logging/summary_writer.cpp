#include "spool/logging/summary_writer.h"

#include <unistd.h>

#include <chrono>
#include <deque>
#include <fstream>
#include <mutex>

#include "spool/distributed.h"
#include "src/base/error.h"
#include "src/logging/entries.h"
#include "src/logging/events.h"
#include "src/logging/log_file.h"

namespace spool::logging {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kColumns = "step,tag,value,wall_time";
constexpr std::int64_t kMostBins = 65'536;

Moment now(std::int64_t step) {
  return {step, std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()};
}

/// TensorBoard reads a folder's files in the order of their names, so the time comes first.
fs::path new_event_file(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("SummaryWriter", "cannot make the folder {}: {}", folder.string(), error.message());
  return folder / fmt::format("events.out.tfevents.{:.6f}.{}", now(0).wall_time, getpid());
}

LogFile open_table(const fs::path& path) {
  LogFile table(path);
  std::ifstream earlier(path, std::ios::binary);
  std::string start(kColumns.size(), '\0');
  if (earlier.read(start.data(), std::ssize(start)).gcount() == 0) {
    table.append(fmt::format("{}\n", kColumns));
  } else if (start != kColumns) {
    fail("SummaryWriter", "{} has other columns than {}; move it, or choose another folder", path.string(), kColumns);
  } else if (earlier.seekg(-1, std::ios::end).get() != '\n') {
    table.append("\n");
  }
  return table;
}

/// Quoted, and behind an apostrophe if a spreadsheet would take it for a formula.
std::string as_cell(const std::string& text) {
  const std::size_t first = text.find_first_not_of(' ');
  std::string cell = first != std::string::npos && first == text.find_first_of("=+-@") ? "\"'" : "\"";
  for (const char each : text) cell.append(each == '"' ? 2 : 1, each);
  return cell + '"';
}

}  // namespace

class SummaryWriter::Log {
 public:
  explicit Log(const fs::path& folder) : Log(folder, new_event_file(folder)) {}
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  ~Log() {
    try {
      flush();
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
    }
  }

  void add_record(const std::string& record) {
    const std::scoped_lock lock(mutex_);
    write_collected();
    events_.append(record);
  }

  void add_scalar(Moment moment, const std::string& tag, double value) {
    const std::scoped_lock lock(mutex_);
    write_collected();
    write_scalar(moment, tag, value);
  }

  void collect(Moment moment, const std::string& tag, const Tensor& value) {
    const std::scoped_lock lock(mutex_);
    collected_.push_back({moment, tag, value});
    if (std::abs(moment.wall_time - last_written_) >= 1) write_collected();
  }

  void flush() {
    const std::scoped_lock lock(mutex_);
    write_collected();
  }

 private:
  struct Scalar {
    Moment moment;
    std::string tag;
    Tensor value;
  };

  Log(const fs::path& folder, const fs::path& event_file)
      : table_(open_table(folder / "scalars.csv")), events_(event_file) {
    events_.append(version_record(now(0)));
  }

  void write_scalar(Moment moment, const std::string& tag, double value) {
    events_.append(scalar_record(moment, tag, value));
    table_.append(fmt::format("{},{},{},{:.3f}\n", moment.step, as_cell(tag), value, moment.wall_time));
  }

  void write_collected() {
    while (!collected_.empty()) {
      const Scalar scalar = std::move(collected_.front());
      collected_.pop_front();
      write_scalar(scalar.moment, scalar.tag, scalar.value.item<double>());
      last_written_ = scalar.moment.wall_time;
    }
  }

  std::mutex mutex_;
  LogFile table_;
  LogFile events_;
  std::deque<Scalar> collected_;
  double last_written_ = 0;
};

SummaryWriter::SummaryWriter(const fs::path& folder)
    : log_(distributed::rank() == 0 ? std::make_unique<Log>(folder) : nullptr) {}
SummaryWriter::SummaryWriter(SummaryWriter&&) noexcept = default;
SummaryWriter& SummaryWriter::operator=(SummaryWriter&&) noexcept = default;
SummaryWriter::~SummaryWriter() = default;

void SummaryWriter::add_scalar(const std::string& tag, double value, std::int64_t step) {
  require_name("add_scalar", tag);
  if (log_) log_->add_scalar(now(step), tag, value);
}

void SummaryWriter::add_scalar(const std::string& tag, const Tensor& value, std::int64_t step) {
  const Tensor scalar = scalar_copy("add_scalar", value, DType::f64);
  if (value.device() == Device::cpu()) return add_scalar(tag, scalar.item<double>(), step);
  require_name("add_scalar", tag);
  if (log_) log_->collect(now(step), tag, scalar);
}

void SummaryWriter::add_histogram(const std::string& tag, const Tensor& values, std::int64_t step,
                                  const HistogramOptions& options) {
  require_name("add_histogram", tag);
  if (options.bins < 1 || options.bins > kMostBins)
    fail("add_histogram", "there must be from 1 to {} bins, and not {}", kMostBins, options.bins);
  if (log_) log_->add_record(histogram_record(now(step), tag, values, options.bins));
}

void SummaryWriter::add_image(const std::string& tag, const Tensor& image, std::int64_t step) {
  require_name("add_image", tag);
  if (log_) log_->add_record(image_record(now(step), tag, image));
}

void SummaryWriter::purge_from(std::int64_t step) {
  // TensorBoard takes the first such record in a folder for the run's start, and purges only at a later one.
  if (log_) log_->add_record(restart_record(now(step)) + restart_record(now(step)));
}

void SummaryWriter::flush() {
  if (log_) log_->flush();
}

}  // namespace spool::logging
