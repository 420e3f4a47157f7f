#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ksubset/core/view.hpp"

namespace ksubset {
class Executor;
}

// What commands see of a file, whatever its format: a matrix in blocks of rows, or one column.
namespace ksubset::io {

/// One value of a column.
struct Cell {
  /// A text file's field, still in any quotation marks. `field_text` gives its contents.
  std::string_view field;
  /// A binary file's element.
  double number = 0;
  /// A text file's line, from 1; 0 in a binary file.
  Index line = 0;
};

class ColumnReader {
 public:
  virtual ~ColumnReader() = default;

  [[nodiscard]] virtual const std::string& name() const = 0;
  /// The number of values, or -1 if only reading them all tells.
  [[nodiscard]] virtual Index size() const { return -1; }
  /// An array's shape; empty for text.
  [[nodiscard]] virtual std::span<const Index> shape() const { return {}; }
  /// From 1 to `most` values, valid until the next call; none at the end.
  virtual std::span<const Cell> read(Index most) = 0;
};

/// Contiguous rows. Types narrower than float are widened to it, and text is read as double.
using RowBlock = std::variant<MatrixView<const float>, MatrixView<const double>>;

struct MatrixInfo {
  /// What messages call the file.
  std::string name;
  /// -1 if only reading them all tells.
  Index rows = -1;
  Index cols = 0;
  /// Whether its blocks hold double.
  bool is_double = true;
  /// An array's shape; empty for text.
  std::vector<Index> shape;
  /// The file's shape less its first axis. All axes but the last are read as one, of rows.
  std::vector<Index> row_shape;
  /// One a column, or none if the file has no header.
  std::vector<std::string> column_names;
};

class MatrixReader {
 public:
  virtual ~MatrixReader() = default;

  [[nodiscard]] virtual const MatrixInfo& info() const = 0;
  /// From 1 to `most` rows, valid until the next call; none at the end, by when the whole file has
  /// been checked.
  virtual RowBlock read(Index most) = 0;
  /// The values of MatrixOptions::side_column, if that was given. It must be read in step: after
  /// each block, as many values as that has rows.
  virtual ColumnReader* side_column() = 0;
  /// A row of the last block as one field, with its line. Empty in a binary file.
  [[nodiscard]] virtual Cell source_of(Index /*row*/) const { return {}; }
  /// The share of the file that has been read, or a negative number if its size is unknown.
  [[nodiscard]] virtual double progress() const = 0;
};

enum class Choice : std::uint8_t { detect, yes, no };

/// Is told of each guess about a file that could be wrong.
using Notify = std::function<void(const std::string&)>;

/// A column is picked by its name or, failing that, by its position from 1.
struct MatrixOptions {
  /// Which tensor of a safetensors file. May be left out if there is one.
  std::string tensor;
  /// A column that is set apart from the matrix, or a second tensor.
  std::string side_column;
  std::vector<std::string> skip_columns;
  /// Columns that belong to the matrix, though they look like an index or like text.
  std::vector<std::string> keep_columns;
  Choice header = Choice::detect;
  Choice decimal_comma = Choice::detect;
  /// '\0' detects it. ' ' is any run of spaces and tabs.
  char delimiter = '\0';
  Index skip_lines = 0;
  /// Whether the file is read for one list of numbers. A vector is then one column, and so is a
  /// table in which one column stands out.
  bool is_list = false;
  /// For a list: the one column of a table to read. If no tensor is named, it may name that.
  std::string list_column;
  /// For a list: folded names under which that column is usually found.
  std::vector<std::string> usual_names;
  /// Shares the reading among threads.
  Executor* executor = nullptr;
  Notify notify = [](const std::string&) {};
};

struct ColumnOptions {
  /// Which column or tensor. May be left out if the file leaves no doubt.
  std::string name;
  /// The command-line option that sets `name`, for messages.
  std::string name_option;
  /// Folded names under which the column is usually found.
  std::vector<std::string> usual_names;
  /// Tells a value from a title or a header.
  std::function<bool(const std::string&)> is_value;
  Choice header = Choice::detect;
  Notify notify = [](const std::string&) {};
};

}  // namespace ksubset::io
