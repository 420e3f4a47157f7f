#include "io/table_reader.hpp"

#include <algorithm>

#include "io/fields.hpp"
#include "io/limits.hpp"
#include "io/table_layout.hpp"
#include "io/tasks.hpp"
#include "ksubset/core/workspace.hpp"

namespace ksubset::io {
namespace {

/// Hands out the cells that the table's last block set aside.
struct SideColumn final : ColumnReader {
  std::string file;
  std::vector<Cell> cells;
  Index taken = 0;

  [[nodiscard]] const std::string& name() const override { return file; }
  std::span<const Cell> read(Index most) override {
    const Index count = std::min(most, std::ssize(cells) - taken);
    return std::span(cells).subspan(std::exchange(taken, taken + count), count);
  }
};

std::string why_not_a_number(std::string_view field, bool decimal_comma, bool is_list) {
  const std::string text = field_text(field);
  if (text.empty() || is_missing(field)) {
    return concat(text.empty() ? "is empty" : concat("is ", quote(text)), ", but needs a number",
                  is_list ? "" : "; write nan for one unknown, or -inf to mask it");
  }
  if (parse_number(field, !decimal_comma)) {
    return concat("is ", quote(text), ", but the file is being read with a decimal ",
                  decimal_comma ? "comma" : "point", "; use one mark throughout, or see --decimal");
  }
  std::string digits = text;
  std::erase_if(digits, [](char c) {
    return std::string_view(".,' \u00a0\u202f").find(c) != std::string_view::npos;
  });
  if (is_list && !parse_integer(digits) && is_formatted_number(field)) {
    return concat("is ", quote(text), ", which is not a number; save the file with plain numbers");
  }
  return concat("is ", quote(text), ", which is not a number",
                parse_integer(digits) ? "; save the file without thousands separators" : "",
                is_list ? "" : "; if the column is not a class, give --skip-column");
}

/// Whether a field is in quotation marks from end to end, with those inside it doubled.
bool is_well_quoted(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return false;
  for (std::size_t i = 1; i + 1 < field.size(); ++i) {
    if (field[i] != '"') continue;
    ++i;
    if (i + 1 == field.size() || field[i] != '"') return false;
  }
  return true;
}

class TableReader final : public MatrixReader {
 public:
  TableReader(Input input, const MatrixOptions& options)
      : executor_(options.executor),
        records_(std::move(input), options.skip_lines,
                 kMiB * (executor_ == nullptr ? 1 : std::min(executor_->threads(), 64)),
                 options.is_list),
        layout_(detect_layout(records_.name(), records_.sample(), options)),
        has_side_(!options.side_column.empty()),
        is_list_(options.is_list) {
    records_.start_at(layout_.first_row);
    info_.name = side_.file = records_.name();
    for (std::size_t column = 0; column < layout_.roles.size(); ++column) {
      if (layout_.roles[column] != Role::number) continue;
      ++info_.cols;
      if (!layout_.names.empty()) info_.column_names.push_back(layout_.names[column]);
    }
    info_.row_shape = {info_.cols};
    width_ = std::ssize(layout_.roles);
    while (layout_.roles[width_ - 1] == Role::blank) --width_;
    for (const Record& record : records_.sample().first(layout_.first_row)) {
      if (record.spans_lines) check_quotes(record);
    }
  }

  [[nodiscard]] const MatrixInfo& info() const override { return info_; }
  [[nodiscard]] double progress() const override { return records_.progress(); }
  [[nodiscard]] Cell source_of(Index row) const override {
    return {block_[row].text, 0, block_[row].line};
  }
  ColumnReader* side_column() override { return has_side_ ? &side_ : nullptr; }

  RowBlock read(Index most) override {
    constexpr Index kGrainNumbers = 4096;
    block_ = read_rows(most);
    const Index rows = std::ssize(block_);
    const Index cols = info_.cols;
    auto* values = static_cast<double*>(values_.reserve(rows * cols * Index{sizeof(double)}));
    side_.cells.resize(rows);
    side_.taken = 0;
    for_ranges(executor_, rows, detail::ceil_div(kGrainNumbers, cols), [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        parse_row(block_[row], values + row * cols, side_.cells[row]);
      }
    });
    return MatrixView<const double>(values, rows, cols);
  }

 private:
  /// Text in the first column may start with "# " too, but then the rest of a row follows.
  [[nodiscard]] bool is_comment(const Record& record) const {
    return record.has_comment_mark() && !record.spans_lines &&
           (layout_.roles[0] == Role::number || !could_be_row(record.text));
  }

  std::span<const Record> read_rows(Index most) {
    const auto comment = [this](const Record& record) { return is_comment(record); };
    for (;;) {
      const std::span<const Record> batch = records_.read(most);
      if (std::none_of(batch.begin(), batch.end(), comment)) return batch;
      uncommented_.assign(batch.begin(), batch.end());
      std::erase_if(uncommented_, comment);
      if (!uncommented_.empty()) return uncommented_;
    }
  }

  /// Whether a line, read without regard to quotation marks, has the fields of a row and at least
  /// half of its numbers. Prose may well have the commas, but not the numbers.
  [[nodiscard]] bool could_be_row(std::string_view line) const {
    std::string bare(line);
    std::erase(bare, '"');
    Index fields = 0;
    Index numbers = 0;
    for (FieldCursor cursor(bare, layout_.delimiter); !cursor.done(); ++fields) {
      if (is_number(cursor.next())) ++numbers;
    }
    return fields >= width_ && 2 * numbers >= info_.cols;
  }

  /// Refuses a record of several lines that a stray quotation mark has joined.
  void check_quotes(const Record& record) const {
    const auto refuse = [&](std::string_view sign) {
      fail(at_line(info_.name, record.line), "a quotation mark opens a field of several lines ",
           sign, "; if the mark is text, put its field in quotation marks and double it");
    };
    Index rows = 0;
    for (std::string_view rest = record.text; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
      if (could_be_row(line) && ++rows > 1) refuse("that look like rows");
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
    for (const std::string_view field : split(info_.name, record, layout_.delimiter)) {
      if (field.find_first_of("\r\n") != std::string_view::npos && !is_well_quoted(field)) {
        refuse("whose closing mark is not followed by a delimiter");
      }
    }
  }

  void parse_row(const Record& record, double* value, Cell& side) const {
    if (record.spans_lines) check_quotes(record);
    FieldCursor cursor(record.text, layout_.delimiter);
    const Index columns = std::ssize(layout_.roles);
    for (Index column = 0; column < columns; ++column) {
      const Role role = layout_.roles[column];
      if (cursor.done()) {
        if (role != Role::blank) check_width(record);
      } else if (role == Role::number) {
        if (!cursor.next_plain_number(*value, layout_.decimal_comma)) {
          *value = parse_field(record, column, cursor.next());
        }
        ++value;
      } else if (const std::string_view field = cursor.next(); role == Role::side) {
        side = {field, 0, record.line};
      } else if (role == Role::blank && !unwrap(field).empty()) {
        fail(at_line(info_.name, record.line), describe_column(layout_, column), " is ",
             quote(field_text(field)), ", but is empty in the first rows");
      }
    }
    while (!cursor.done()) {
      if (!unwrap(cursor.next()).empty()) check_width(record);
    }
  }

  [[nodiscard]] double parse_field(const Record& record, Index column,
                                   std::string_view field) const {
    if (const std::optional<double> value = parse_number(field, layout_.decimal_comma)) {
      return *value;
    }
    check_width(record);
    fail(at_line(info_.name, record.line), describe_column(layout_, column), ' ',
         why_not_a_number(field, layout_.decimal_comma, is_list_));
  }

  void check_width(const Record& record) const {
    const Index fields = std::ssize(split(info_.name, record, layout_.delimiter));
    if (fields == std::ssize(layout_.roles)) return;
    fail(at_line(info_.name, record.line), "has ", counted(fields, "field"), ", but line ",
         layout_.model_line, " calls for ", layout_.roles.size(), ": ", quote(record.text));
  }

  Executor* executor_;
  RecordReader records_;
  TableLayout layout_;
  bool has_side_;
  bool is_list_;
  /// The fields of a row, less the blank ones at its end.
  Index width_ = 0;
  std::vector<Record> uncommented_;
  std::span<const Record> block_;
  MatrixInfo info_;
  SideColumn side_;
  Workspace values_;
};

}  // namespace

std::unique_ptr<MatrixReader> read_table(Input input, const MatrixOptions& options) {
  return std::make_unique<TableReader>(std::move(input), options);
}

}  // namespace ksubset::io
