#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/data/table.h"
#include "src/data/tables/rows.h"
#include "src/state/input_file.h"

namespace spool::data {

/// How a file is laid out, as the options say and its first rows show.
struct Layout {
  RowReader body;                  ///< The rows below the header.
  std::vector<std::string> names;  ///< Of all the columns. Some may be empty.
  std::int64_t header_row = 0;     ///< 0 if the file has none.
  char delimiter = ',';
  std::optional<char> decimal = std::nullopt;  ///< For a column whose own numbers do not show it.
};

/// `wanted` are names that the header is known to have. The layout refers to `bytes`.
Layout find_layout(const InputFile& file, std::string_view bytes, const std::vector<std::string>& wanted,
                   const CsvOptions& options);

}  // namespace spool::data
