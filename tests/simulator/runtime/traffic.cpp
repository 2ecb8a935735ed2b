#include "tests/simulator/runtime/traffic.h"

#include <cstring>
#include <map>
#include <regex>

#include "kernels/cuda/device/arguments.h"
#include "tests/simulator/kernels/stop.h"

namespace spool::simulator {
namespace {

using namespace cuda;

constexpr int kWideBytes = 16;

int bytes_of(const std::string& type) {
  static const auto& sizes = *new std::map<std::string, int>{
      {"Boolean", 1},  {"unsigned char", 1}, {"signed char", 1}, {"short", 2},     {"Float16", 2},
      {"BFloat16", 2}, {"int", 4},           {"float", 4},       {"long long", 8}, {"double", 8}};
  const auto found = sizes.find(type);
  return found != sizes.end() ? found->second : 0;
}

/// The groups of the first match, or empty strings.
std::smatch find(const std::string& text, const std::regex& pattern) {
  std::smatch match;
  std::regex_search(text, match, pattern);
  return match;
}

template <class Arguments>
Arguments read_as(std::span<const std::int64_t> words) {
  Arguments arguments;
  std::memcpy(static_cast<void*>(&arguments), words.data(), sizeof(arguments));
  return arguments;
}

struct Patterns {
  std::regex call{R"(arguments\) \{ (.*)\(arguments\); \})"};
  std::regex template_arguments{"<[^>]*>"};
  std::regex first_types{"<([^,>]*)(?:, ([^,>]*))?"};
  std::regex sizes{R"(kRank = (\d+),.*kWidth = (\d+), kOperands = (\d+))"};
  std::regex access{R"((?:load|store)<([^,]*), (\d+)>\([\w.]+, (\d+))"};
  std::regex width{R"((\d+)>::)"};
  std::regex indexed_rank{R"((\d+), \d+>::)"};
};

}  // namespace

Traffic::Traffic(const std::string& source) {
  static const auto& patterns = *new Patterns();
  if (!source.starts_with("#include \"kernels/cuda/device/")) return;
  const std::string call = find(source, patterns.call)[1];
  kind_ = std::regex_replace(call, patterns.template_arguments, "");
  element_bytes_ = bytes_of(find(call, patterns.first_types)[1]);
  if (kind_.starts_with("Indexed::")) {
    rank_ = std::stoi(find(call, patterns.indexed_rank)[1]);
    access_bytes_ = {element_bytes_, bytes_of(find(call, patterns.first_types)[2]), 0};
  } else if (const std::smatch sizes = find(source, patterns.sizes); !sizes.empty()) {
    rank_ = std::stoi(sizes[1]);
    access_bytes_.resize(std::stoi(sizes[3]));
    width_ = std::stoi(sizes[2]);
    for (std::sregex_iterator each(source.begin(), source.end(), patterns.access), end; each != end; ++each)
      access_bytes_.at(std::stoi((*each)[3])) = std::stoi((*each)[2]) * bytes_of((*each)[1]);
    // What its program stores goes into the maxima.
    if (kind_ == "MaxPool::run") access_bytes_.back() = 0;
    is_batch_ = source.find("Batch<") != std::string::npos;
    if (is_batch_) kind_ += " batch";
    if (source.find("stage1(") != std::string::npos) kind_ += " chain";
  } else if (kind_.starts_with("Pool::") || kind_.starts_with("CrossEntropyRow::")) {
    width_ = std::stoi(find(call, patterns.width)[1]);
  }
}

void Traffic::add_loop_bytes(std::span<const std::int64_t> arguments, Bytes& total) const {
  for (std::size_t operand = 0; operand < access_bytes_.size(); ++operand) {
    const auto strides = arguments.subspan(rank_ + operand * (rank_ + 1) + 1, rank_);
    std::int64_t bytes = access_bytes_[operand];
    for (int loop = 0; loop < rank_; ++loop) bytes *= strides[loop] != 0 ? arguments[loop] : 1;
    // The values of a gather or a scatter come from, or go to, as many entries of the table.
    total.all += operand == 0 && kind_.starts_with("Indexed::") ? 2 * bytes : bytes;
    if (access_bytes_[operand] >= kWideBytes) total.wide += bytes;
  }
}

Bytes Traffic::bytes(std::span<const std::int64_t> arguments) const {
  Bytes total;
  if (kind_.empty()) return total;
  const std::size_t loop_words = rank_ > 0 ? rank_ + access_bytes_.size() * (rank_ + 1) : 0;
  if (is_batch_) {
    const std::size_t part_words = loop_words + sizeof(PointwiseTail) / sizeof(long long);
    for (std::int64_t part = 0; part < arguments[0]; ++part)
      add_loop_bytes(arguments.subspan(1 + part * part_words), total);
  } else if (rank_ > 0) {
    add_loop_bytes(arguments, total);
  }
  if (kind_.find("Pool::") != std::string::npos) {
    add_pool_bytes(arguments.subspan(loop_words), total);
  } else if (rank_ == 0) {
    total.all = fixed_kernel_bytes(arguments);
    if (width_ * element_bytes_ >= kWideBytes) total.wide = total.all;
  }
  return total;
}

void Traffic::add_pool_bytes(std::span<const std::int64_t> arguments, Bytes& total) const {
  const auto pool = read_as<PoolArguments>(arguments);
  const std::int64_t inputs = std::int64_t{pool.window.height.input} * pool.window.width.input;
  const std::int64_t outputs = std::int64_t{pool.window.height.output} * pool.window.width.output;
  const std::int64_t planes = pool.count / (kind_.ends_with("backward") ? inputs : outputs);
  const auto add = [&](std::int64_t pixels, int bytes) {
    total.all += planes * pixels * bytes;
    if (width_ * bytes >= kWideBytes) total.wide += planes * pixels * bytes;
  };
  add(rank_ > 0 ? outputs : inputs + outputs, element_bytes_);
  if (pool.positions != nullptr) add(outputs, sizeof(int));
}

std::int64_t Traffic::fixed_kernel_bytes(std::span<const std::int64_t> arguments) const {
  if (kind_ == "iota") return read_as<FillArguments>(arguments).count * sizeof(long long);
  if (kind_ == "fill_random") return read_as<FillArguments>(arguments).count * element_bytes_;
  if (kind_ == "merge_runs") return read_as<MergeArguments>(arguments).count * (element_bytes_ + 2 * sizeof(long long));
  if (kind_.starts_with("CrossEntropyRow::")) {
    const auto problem = read_as<CrossEntropyArguments>(arguments);
    return problem.rows * problem.classes * element_bytes_ * (kind_.ends_with("backward") ? 2 : 1);
  }
  stop("the bytes that the kernel {} moves are not known", kind_);
}

}  // namespace spool::simulator
