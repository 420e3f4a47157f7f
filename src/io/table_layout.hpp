#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/reader.hpp"
#include "io/records.hpp"

namespace ksubset::io {

enum class Role : std::uint8_t {
  number,   ///< a column of the matrix
  side,     ///< MatrixOptions::side_column
  skipped,  ///< an index, or text
  blank,    ///< has no name and no values, as after a separator at the end of each line
};

/// How to read the rows of a delimited text file.
struct TableLayout {
  char delimiter = ',';
  bool decimal_comma = false;
  /// The record of the sample where the rows start.
  Index first_row = 0;
  /// The line that sets the number of fields.
  Index model_line = 0;
  std::vector<Role> roles;
  /// One a field, or none if there is no header.
  std::vector<std::string> names;
};

/// Works out from the first records whatever `options` leave open. docs/cli.md gives the rules.
TableLayout detect_layout(const std::string& file, std::span<const Record> sample,
                          const MatrixOptions& options);

/// "column 2", with its name if it has one.
std::string describe_column(const TableLayout& layout, Index column);

}  // namespace ksubset::io
