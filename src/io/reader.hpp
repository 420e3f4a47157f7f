#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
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
  /// A text file's field, still in any quotation marks, or a binary file's element. Integers of 64
  /// bits stay such, since double would lose digits of an id.
  std::variant<std::string_view, double, Index, std::uint64_t> value;
  /// A text file's line, from 1; 0 in a binary file.
  Index line = 0;
};

class ColumnReader;

/// A column or tensor beside the numbers or labels, which may identify their rows.
struct IdColumn {
  enum class Kind : std::uint8_t {
    chosen,     ///< one of ReadOptions::id_columns
    index,      ///< has no name, as a pandas index
    row_names,  ///< has no name and is in quotation marks, as R writes it
    id,         ///< is named as ids are
    other,
  };
  std::string name;
  Kind kind = Kind::other;
  /// Its first values, as `id_key` gives them.
  std::vector<std::string> first;
  /// To be called before any row is read. The result is read in step with the rows.
  std::function<std::shared_ptr<ColumnReader>()> open;
};

class Reader {
 public:
  virtual ~Reader() = default;

  /// Those that were chosen come first, in the order of their choice.
  std::vector<IdColumn> id_columns;
  /// If the first line may be a header or a row: the error to give, unless a count of rows tells.
  std::string header_doubt;
};

class ColumnReader : public Reader {
 public:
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

/// Columns that may be no classes, each with the error to give unless a label names it.
using DoubtfulColumns = std::map<Index, std::string>;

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
  DoubtfulColumns doubtful_columns;
  /// Once a list has been read under skip_totals: a line that proved to be the sum of the others.
  Index total_line = 0;
  /// For text: what parts a row's fields, and each field's name, which is empty with no header.
  char delimiter = '\0';
  std::vector<std::string> field_names;
  bool decimal_comma = false;
};

class MatrixReader : public Reader {
 public:
  [[nodiscard]] virtual const MatrixInfo& info() const = 0;
  /// From 1 to `most` rows, valid until the next call; none at the end, by when the whole file has
  /// been checked.
  virtual RowBlock read(Index most) = 0;
  /// The values of ReadOptions::side_column, if that was given. It must be read in step: after
  /// each block, as many values as that has rows.
  virtual ColumnReader* side_column() = 0;
  /// The line and the text of a row of the last block; 0 and nothing in a binary file.
  [[nodiscard]] virtual Index line_of(Index /*row*/) const { return 0; }
  [[nodiscard]] virtual std::string_view text_of(Index /*row*/) const { return {}; }
  /// The share of the file that has been read, or a negative number if its size is unknown.
  [[nodiscard]] virtual double progress() const = 0;
};

enum class Choice : std::uint8_t { detect, yes, no };

enum class Purpose : std::uint8_t {
  matrix,
  list,    ///< One list of numbers: a vector, or one column or the only row of a table.
  labels,  ///< One column of class names or indices.
};

/// A column is picked by its name or, failing that, by its position from 1.
struct ReadOptions {
  ReadOptions() = default;
  explicit ReadOptions(Purpose read_for) : purpose(read_for) {}

  Purpose purpose = Purpose::matrix;
  /// Which tensor of a safetensors file. May be left out if the file leaves no doubt.
  std::string tensor;
  /// For a list or labels: which column. If no tensor is named, it may name that.
  std::string column;
  /// A column that is set apart from the matrix, or a second tensor.
  std::string side_column;
  std::vector<std::string> id_columns;
  std::vector<std::string> skip_columns;
  /// Columns that belong to the matrix whatever they look like. "*" is all that are in doubt.
  std::vector<std::string> keep_columns;

  Choice header = Choice::detect;
  Choice decimal_comma = Choice::detect;
  /// Whether rows that look like totals are left out. Unless told, they are refused.
  Choice skip_totals = Choice::detect;
  /// One more to leave out: MatrixInfo::total_line of an earlier pass.
  Index total_line = 0;
  /// '\0' detects it. ' ' is any run of spaces and tabs.
  char delimiter = '\0';
  Index skip_lines = 0;
  /// In a list of one column, where a blank line may be a missing number.
  bool skip_blank_lines = false;
  /// As iconv names it.
  std::string encoding;

  /// For labels: whether a field names a class.
  std::function<bool(std::string_view)> is_class = [](std::string_view) { return false; };
  /// Shares the reading among threads.
  Executor* executor = nullptr;

  /// How the command line spells an option for this file.
  [[nodiscard]] std::string flag(const char* name) const {
    return std::string(purpose == Purpose::labels ? "--labels-" : "--") + name;
  }
  /// The names under which a list or labels are usually found, with spaces between.
  [[nodiscard]] std::string_view usual_names() const {
    if (purpose == Purpose::labels)
      return "label labels target targets class y_true truth gt y expected";
    return purpose == Purpose::list ? "weight weights" : "";
  }
};

}  // namespace ksubset::io
