#include "src/data/tables/layout.h"

#include <deque>
#include <map>
#include <set>
#include <unordered_set>

#include "src/data/tables/dates.h"
#include "src/data/tables/numbers.h"
#include "src/data/tables/text.h"

// The first rows are cut by each delimiter in turn. If the caller has named columns, the header is the first row that
// has them all. Otherwise the delimiter is the one that gives the most rows of one width, and the header is the first
// row that has a name over each column of values.

namespace spool::data {
namespace {

constexpr std::size_t kSampledRows = 100;

bool is_value(std::string_view cell) { return looks_like_number(cell) || parse_date(cell); }

bool has_value(const Row& row) { return std::ranges::any_of(row.cells, is_value); }

std::size_t filled_cells(const Row& row) { return row.cells.size() - std::ranges::count(row.cells, ""); }

/// The first rows that are not blank, as one delimiter cuts them.
struct Sample {
  Sample(RowReader reader, char delimiter, std::int64_t first_row) : start(reader), delimiter(delimiter) {
    while (rows.size() < kSampledRows) {
      const bool is_there = reader.read(rows.emplace_back());
      if (!is_there || rows.back().is_blank() || rows.back().number < first_row) rows.pop_back();
      if (!is_there) break;
    }
  }

  /// How many rows have the most common number of cells, other than 1.
  std::size_t agreement() const {
    std::map<std::size_t, std::size_t> by_width;
    std::size_t most = 0;
    for (const Row& row : rows) most = std::max(most, row.cells.size() > 1 ? ++by_width[row.cells.size()] : 0);
    return most;
  }

  /// Whether each comma in the last row could be a part of a number.
  bool has_commas_only_in_numbers() const {
    return std::ranges::all_of(rows.back().cells, [](std::string_view cell) {
      return cell.find(',') == std::string_view::npos || looks_like_number(cell);
    });
  }

  RowReader start;
  char delimiter;
  std::deque<Row> rows;
};

struct Choice {
  const Sample* sample;
  const Row* header;
};

std::string_view text_of(const InputFile& file, std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    file.refuse("it is UTF-16; save it as \"CSV UTF-8\"");
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    file.refuse("it is a workbook or an archive; save it as \"CSV UTF-8\"");
  if (bytes.starts_with("\x1F\x8B")) file.refuse("it is compressed with gzip; unpack it first");
  skip(bytes, "\xEF\xBB\xBF");
  if (bytes.starts_with("```")) file.refuse("row 1: it is a Markdown code fence; remove it, and the one at the end");
  return bytes;
}

/// Removes a first line such as "sep=;", with which Excel is told the delimiter.
std::optional<char> take_sep_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const std::size_t length = line.size();
  if (line.ends_with('"') && line.size() > 1 && skip(line, "\"")) line.remove_suffix(1);
  if (line.size() != 5 || !is_word(line.substr(0, 4), "sep=")) return std::nullopt;
  text.remove_prefix(length);
  skip(text, "\r");
  skip(text, "\n");
  return line[4];
}

std::optional<Choice> header_with(const std::deque<Sample>& samples, const std::vector<std::string>& wanted,
                                  std::size_t rows_to_try) {
  std::unordered_set<std::string> keys;
  for (const std::string& name : wanted) keys.insert(folded(name));
  for (std::size_t index = 0; index < rows_to_try; ++index) {
    for (const Sample& sample : samples) {
      if (index >= sample.rows.size()) continue;
      std::unordered_set<std::string> found;
      for (const std::string_view cell : sample.rows[index].cells) {
        if (std::string key = folded(cell); keys.contains(key)) found.insert(std::move(key));
      }
      if (found.size() == keys.size()) return Choice{&sample, &sample.rows[index]};
    }
  }
  return std::nullopt;
}

const Sample& most_regular(const InputFile& file, const std::deque<Sample>& samples) {
  const Sample* best = &*std::ranges::max_element(samples, {}, &Sample::agreement);
  for (const Sample& other : samples) {
    if (&other == best || other.agreement() != best->agreement() || other.agreement() == 0) continue;
    // Decimal commas cut rows as evenly as the delimiter does.
    if (other.delimiter == ',' && best->has_commas_only_in_numbers()) continue;
    if (best->delimiter != ',' || !other.has_commas_only_in_numbers())
      file.refuse("both {:?} and {:?} could separate its cells; give the .delimiter", best->delimiter, other.delimiter);
    best = &other;
  }
  return *best;
}

const Row& header_by_shape(const InputFile& file, const std::deque<Row>& rows) {
  std::vector<std::size_t> uses;
  for (const Row& row : rows) {
    uses.resize(std::max(uses.size(), row.cells.size()));
    for (std::size_t position = 0; position < row.cells.size(); ++position)
      uses[position] += row[position].empty() ? 0 : 1;
  }
  // The first column need not have a name: pandas and R write their row labels so.
  const auto names_all = [&](const Row& row) {
    for (std::size_t position = 1; position < uses.size(); ++position) {
      if (2 * uses[position] >= rows.size() && row[position].empty()) return false;
    }
    return true;
  };
  const Row& first = rows.front();
  const auto header = std::ranges::find_if(rows, names_all);
  if (header == rows.begin() || header == rows.end()) {
    if (static_cast<std::size_t>(std::ranges::count_if(first.cells, is_value)) == filled_cells(first))
      file.refuse("row {0}: it holds values, and no names; give the columns' .names, or .header_row = {0}",
                  first.number);
    return first;
  }
  const bool has_titles_above =
      std::all_of(rows.begin(), header, [](const Row& row) { return filled_cells(row) == 1; });
  if (!has_value(*header) && (has_titles_above || std::any_of(header, rows.end(), has_value))) return *header;
  if (has_titles_above && first.cells.size() > 1)
    file.refuse("row {}: it looks like a title, but row {} has numbers or dates; give the .header_row", first.number,
                header->number);
  return first;
}

/// The decimal mark, if the numbers have only one.
std::optional<char> decimal_mark_below(const Sample& sample, std::int64_t header_row) {
  std::set<char> marks;
  for (const Row& row : sample.rows) {
    for (const std::string_view cell : row.cells) {
      if (const std::optional<char> mark = decimal_mark_in(cell); mark && row.number > header_row) marks.insert(*mark);
    }
  }
  return marks.size() == 1 ? std::optional(*marks.begin()) : std::nullopt;
}

Choice choose(const InputFile& file, const std::deque<Sample>& samples, const std::vector<std::string>& wanted,
              const CsvOptions& options) {
  if (!options.names.empty()) return {&most_regular(file, samples), nullptr};
  if (!wanted.empty()) {
    if (const auto choice = header_with(samples, wanted, options.header_row ? 1 : kSampledRows)) return *choice;
  }
  const Sample& sample = most_regular(file, samples);
  return {&sample, options.header_row ? &sample.rows.front() : &header_by_shape(file, sample.rows)};
}

}  // namespace

Layout find_layout(const InputFile& file, std::string_view bytes, const std::vector<std::string>& wanted,
                   const CsvOptions& options) {
  std::string_view text = text_of(file, bytes);
  const std::optional<char> stated = take_sep_line(text);
  const std::optional<char> known = options.delimiter ? options.delimiter : stated;
  std::deque<Sample> samples;
  for (const char delimiter : known ? std::string(1, *known) : options.decimal == ',' ? ";\t|," : ",;\t|") {
    if (!known && !samples.empty() && text.find(delimiter) == std::string_view::npos) continue;
    samples.emplace_back(RowReader(text, delimiter, stated ? 1 : 0), delimiter, options.header_row.value_or(1));
    if (samples.back().rows.empty()) file.refuse("it is empty{}", options.header_row ? " from its .header_row on" : "");
  }

  const auto [sample, header] = choose(file, samples, wanted, options);
  Layout layout{sample->start, options.names, header != nullptr ? header->number : 0, sample->delimiter};
  if (header != nullptr) {
    if (header->has_open_quote) file.refuse("row {}: a quote is never closed", header->number);
    if (header->number != options.header_row.value_or(header->number))
      file.refuse("row {}: the .header_row is empty", *options.header_row);
    layout.names.assign(header->cells.begin(), header->cells.end());
    for (Row row; row.number < header->number;) layout.body.read(row);
  }
  // Semicolons are the sign of a country that writes decimal commas, and so points between thousands.
  const bool may_group_with_points = layout.delimiter == ';' && !options.delimiter;
  if (layout.delimiter != ',') layout.decimal = decimal_mark_below(*sample, layout.header_row);
  if (!layout.decimal && !may_group_with_points) layout.decimal = '.';
  return layout;
}

}  // namespace spool::data
