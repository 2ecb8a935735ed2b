#include <cmath>
#include <unordered_map>

#include "spool/data/table.h"
#include "spool/ops/creation.h"
#include "src/data/tables/cells.h"
#include "src/data/tables/text.h"

namespace spool::data {
namespace {

using detail::shown;
using std::int64_t;

/// A plain number without the zeros that programs add and drop, and with a decimal point. pandas writes 3 as "3.0" in a
/// column that has gaps, and a spreadsheet writes the postcode 00501 as 501.
std::optional<std::string> number_key(std::string_view name) {
  const bool is_negative = skip(name, "-");
  std::string_view whole = take_digits(name);
  const std::string_view fraction = skip(name, ".") || skip(name, ",") ? take_digits(name) : "";
  if (whole.empty() || !name.empty()) return std::nullopt;
  whole.remove_prefix(std::min(whole.find_first_not_of('0'), whole.size() - 1));
  return fmt::format("{}{}.{}", is_negative ? "-" : "", whole, fraction.substr(0, fraction.find_last_not_of('0') + 1));
}

/// The same for all spellings of a name.
std::string spelling_key(std::string_view name) {
  std::string key = folded(name);
  if (const std::optional<std::string> number = number_key(key)) return *number;
  if (key.ends_with('.') && key.size() > 1) key.pop_back();
  return key;
}

/// A distinct cell of a column.
struct Use {
  int64_t first_row = 0;
  int64_t count = 0;
  std::string name = {};
};

/// In the order in which they first appear.
std::vector<Use> uses_in(const detail::Cells& cells, std::size_t column) {
  std::vector<Use> uses;
  std::unordered_map<std::string_view, std::size_t> positions;
  for (int64_t row = 0; row < cells.size(); ++row) {
    const std::string_view cell = cells.at(row, column);
    if (cells.is_missing(cell)) continue;
    const auto [entry, is_new] = positions.try_emplace(cell, uses.size());
    if (is_new) uses.push_back({row, 0, cells.text_at(row, column)});
    ++uses[entry->second].count;
  }
  return uses;
}

}  // namespace

Categories::Categories(const std::vector<std::string>& names, Spellings spellings)
    : names_(names), keeps_spellings_(spellings == Spellings::keep) {
  for (int64_t code = 0; const std::string& name : names) {
    const auto [entry, is_new] = codes_.emplace(key_of(name), code++);
    if (!is_new) fail("Categories", "{} and {} are the same name", shown(names[entry->second]), shown(name));
  }
}

std::string Categories::key_of(std::string_view name) const {
  return keeps_spellings_ ? composed(name).value_or(std::string(name)) : spelling_key(name);
}

std::optional<int64_t> Categories::code(std::string_view name) const {
  const auto entry = codes_.find(key_of(name));
  return entry == codes_.end() ? std::nullopt : std::optional(entry->second);
}

StateDict Categories::state_dict() const {
  std::vector<std::uint8_t> text;
  std::vector<int64_t> lengths;
  for (const std::string& name : names_) {
    text.insert(text.end(), name.begin(), name.end());
    lengths.push_back(std::ssize(name));
  }
  return {{"text", tensor(text)}, {"lengths", tensor(lengths)}, {"keeps_spellings", full({}, keeps_spellings_)}};
}

void Categories::load_state_dict(const StateDict& state) {
  const auto entry = [&](std::string_view name, DType dtype) {
    const auto found = std::ranges::find(state, name, &NamedTensor::name);
    if (found == state.end() || found->tensor.dtype() != dtype)
      fail("Categories", "the stored state does not fit: it has no {} of {}", name, dtype);
    return found->tensor;
  };
  const auto text = entry("text", DType::u8).to_vector<std::uint8_t>();
  std::vector<std::string> names;
  auto at = text.begin();
  for (const int64_t length : entry("lengths", DType::i64).to_vector<int64_t>()) {
    if (length < 0 || length > text.end() - at) fail("Categories", "the stored names are cut short");
    names.emplace_back(at, at + length);
    at += length;
  }
  *this = Categories(names, entry("keeps_spellings", DType::boolean).item<bool>() ? Spellings::keep : Spellings::merge);
}

Categories Table::categories(std::string_view column, const CategoryOptions& options) const {
  const std::size_t position = cells_->column(column);
  std::unordered_map<std::string, Use> chosen;
  for (const Use& use : uses_in(*cells_, position)) {
    Use& other =
        chosen.try_emplace(options.spellings == Spellings::keep ? use.name : spelling_key(use.name), use).first->second;
    if (other.name != use.name && options.spellings == Spellings::refuse) {
      cells_->refuse_cell(use.first_row, position,
                          fmt::format("may be another spelling of {} in row {}; give .spellings = Spellings::merge, or "
                                      "Spellings::keep if they differ",
                                      shown(other.name), cells_->number_of(other.first_row)));
    }
    if (use.count > other.count) other = use;
  }
  std::vector<std::pair<double, std::string>> sorted;
  for (auto& [key, use] : chosen) sorted.emplace_back(parse_real(use.name, {}).value_or(INFINITY), std::move(use.name));
  std::ranges::sort(sorted);
  std::vector<std::string> names;
  for (auto& [value, name] : sorted) names.push_back(std::move(name));
  return Categories(names, options.spellings);
}

Tensor Table::codes(std::string_view column, const Categories& categories, const CodeOptions& options) const {
  const std::size_t position = cells_->column(column);
  const auto code_at = [&](int64_t row) {
    if (cells_->is_missing(cells_->at(row, position))) {
      if (!options.fill) cells_->refuse_missing(row, position);
      return *options.fill;
    }
    const std::optional<int64_t> code = categories.code(cells_->text_at(row, position));
    if (!code && !options.unknown)
      cells_->refuse_cell(
          row, position,
          fmt::format("is not among the {} categories; give a code for what is .unknown", categories.size()));
    return code ? *code : *options.unknown;
  };
  std::unordered_map<std::string_view, int64_t> known;
  std::vector<int64_t> codes(size());
  for (int64_t row = 0; row < size(); ++row) {
    const auto [entry, is_new] = known.try_emplace(cells_->at(row, position));
    if (is_new) entry->second = code_at(row);
    codes[row] = entry->second;
  }
  return tensor(codes);
}

}  // namespace spool::data
