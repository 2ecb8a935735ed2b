#include "src/data/tables/cells.h"

#include "src/data/tables/text.h"

namespace spool::data::detail {

std::string shown(std::string_view cell) {
  constexpr std::size_t kLongest = 60;
  return fmt::format("{:?}{}", cell.substr(0, kLongest), cell.size() > kLongest ? "..." : "");
}

Cells::Cells(std::string_view op, std::filesystem::path path, CsvOptions options, std::optional<char> decimal)
    : op_(op), path_(std::move(path)), options_(std::move(options)), decimal_(decimal) {
  for (const std::string& each : options_.na_values) starts_na_value_[static_cast<unsigned char>(each[0])] = true;
}

void Cells::set_names(std::vector<std::string> names) {
  names_ = std::move(names);
  by_folded_name_.clear();
  for (std::size_t position = 0; std::string& name : names_) {
    name = composed(name).value_or(name);
    by_folded_name_[folded(name)].push_back(position++);
  }
}

std::vector<std::size_t> Cells::matches(std::string_view name) const {
  const auto alike = by_folded_name_.find(folded(name));
  if (alike == by_folded_name_.end()) return {};
  const std::string wanted = composed(name).value_or(std::string(name));
  std::vector<std::size_t> exact = alike->second;
  std::erase_if(exact, [&](std::size_t position) { return names_[position] != wanted; });
  return exact.empty() ? alike->second : exact;
}

std::size_t Cells::column(std::string_view name) const {
  constexpr std::size_t kMostListed = 30;
  const std::vector<std::size_t> found = matches(name);
  if (found.size() == 1) return found[0];
  if (!found.empty()) refuse("{} columns are named {}", found.size(), shown(name));
  std::string list;
  for (const std::string& each : std::span(names_).first(std::min(names_.size(), kMostListed)))
    list += (list.empty() ? "" : ", ") + shown(each);
  std::string_view hint = names_.size() > kMostListed ? " and more" : "";
  if (names_.size() <= 2 && list.find_first_of(";|,\\") < list.find("\", \""))
    hint = "; the file seems to have another delimiter";
  if (!std::ranges::all_of(names_, [](const std::string& each) { return composed(each).has_value(); }))
    hint = "; the header is not UTF-8, so save the file as \"CSV UTF-8\"";
  refuse("there is no column {} among {}{}", shown(name), list, hint);
}

void Cells::reserve(std::size_t rows, std::size_t cells, std::size_t bytes) {
  numbers_.reserve(rows);
  starts_.reserve(rows + 1);
  bounds_.reserve(cells + 1);
  text_.reserve(bytes);
}

void Cells::add_row(const Row& row, std::span<const std::size_t> positions) {
  for (const std::size_t position : positions) {
    if (position >= row.cells.size()) break;
    text_ += row.cells[position];
    bounds_.push_back(text_.size());
  }
  starts_.push_back(bounds_.size() - 1);
  numbers_.push_back(row.number);
}

void Cells::drop_last_row() {
  numbers_.pop_back();
  starts_.pop_back();
  bounds_.resize(starts_.back() + 1);
  text_.resize(bounds_.back());
}

void Cells::keep_columns(std::span<const std::size_t> positions) {
  std::size_t kept = 0;
  for (std::int64_t row = 0; row < size(); ++row) {
    const std::size_t width = width_of(row);
    const std::size_t start = std::exchange(starts_[row], kept);
    for (const std::size_t position : positions) {
      if (position >= width) break;
      bounds_[++kept] = bounds_[start + position + 1];
    }
  }
  starts_.back() = kept;
  bounds_.resize(kept + 1);
  std::vector<std::string> names;
  for (const std::size_t position : positions) names.push_back(names_[position]);
  set_names(std::move(names));
}

std::string Cells::text_at(std::int64_t row, std::size_t column) const {
  std::optional<std::string> text = composed(at(row, column));
  if (!text) refuse_cell(row, column, "is not UTF-8; save the file as \"CSV UTF-8\"");
  return *std::move(text);
}

Notation Cells::notation_of(std::size_t column) const {
  // So many rows show the mark if there is one. A later cell with another is refused, and never misread.
  constexpr std::int64_t kMostSearched = 1000;
  if (options_.decimal) return {*options_.decimal, options_.thousands};
  if (options_.thousands == '.' || options_.thousands == ',')
    return {options_.thousands == '.' ? ',' : '.', options_.thousands};
  for (std::int64_t row = 0; row < std::min(size(), kMostSearched); ++row) {
    if (const std::optional<char> mark = decimal_mark_in(at(row, column), options_.thousands))
      return {*mark, options_.thousands};
  }
  return {decimal_.value_or('.'), options_.thousands, decimal_.has_value()};
}

void Cells::refuse_cell(std::int64_t row, std::size_t column, std::string_view cause) const {
  const std::string_view cell = at(row, column);
  refuse("row {}, column {}: {} {}", numbers_[row], shown(names_[column]), cell.empty() ? "the cell" : shown(cell),
         cause);
}

void Cells::refuse_missing(std::int64_t row, std::size_t column) const {
  refuse_cell(row, column,
              fmt::format("{}; to put a value in its place, {}give a .fill",
                          at(row, column).empty() ? "is empty" : "stands for a missing value",
                          op_ == "read_csv" ? "use read_table and " : ""));
}

}  // namespace spool::data::detail
