#include "io/table_reader.hpp"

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

std::string why_not_a_number(std::string_view field, bool decimal_comma) {
  const std::string text = field_text(field);
  if (text.empty() || is_missing(field)) {
    return concat(text.empty() ? "is empty" : concat("is ", quote(text)),
                  ", but needs a number; write nan for one unknown, or -inf to mask it");
  }
  if (parse_number(field, !decimal_comma)) {
    return concat("is ", quote(text), ", but the file is being read with a decimal ",
                  decimal_comma ? "comma" : "point", "; use one mark throughout, or see --decimal");
  }
  std::string digits = text;
  std::erase_if(digits, [](char c) {
    return std::string_view(".,' \u00a0\u202f").find(c) != std::string_view::npos;
  });
  return concat("is ", quote(text), ", which is not a number",
                parse_integer(digits) ? "; save the file without thousands separators" : "");
}

class TableReader final : public MatrixReader {
 public:
  TableReader(Input input, const MatrixOptions& options)
      : executor_(options.executor),
        records_(std::move(input), options.skip_lines,
                 kMiB * (executor_ == nullptr ? 1 : std::min(executor_->threads(), 64))),
        layout_(detect_layout(records_.name(), records_.sample(), options)),
        has_side_(!options.side_column.empty()) {
    records_.start_at(layout_.first_row);
    info_.name = side_.file = records_.name();
    for (std::size_t column = 0; column < layout_.roles.size(); ++column) {
      if (layout_.roles[column] != Role::number) continue;
      ++info_.cols;
      if (!layout_.names.empty()) info_.column_names.push_back(layout_.names[column]);
    }
    info_.row_shape = {info_.cols};
  }

  [[nodiscard]] const MatrixInfo& info() const override { return info_; }
  [[nodiscard]] double progress() const override { return records_.progress(); }
  ColumnReader* side_column() override { return has_side_ ? &side_ : nullptr; }

  RowBlock read(Index most) override {
    constexpr Index kGrainNumbers = 4096;
    const std::span<const Record> batch = records_.read(most);
    const Index rows = std::ssize(batch);
    const Index cols = info_.cols;
    auto* values = static_cast<double*>(values_.reserve(rows * cols * Index{sizeof(double)}));
    side_.cells.resize(rows);
    side_.taken = 0;
    for_ranges(executor_, rows, detail::ceil_div(kGrainNumbers, cols), [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        parse_row(batch[row], values + row * cols, side_.cells[row]);
      }
    });
    return MatrixView<const double>(values, rows, cols);
  }

 private:
  void parse_row(const Record& record, double* value, Cell& side) const {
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
         why_not_a_number(field, layout_.decimal_comma));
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
  MatrixInfo info_;
  SideColumn side_;
  Workspace values_;
};

}  // namespace

std::unique_ptr<MatrixReader> read_table(Input input, const MatrixOptions& options) {
  return std::make_unique<TableReader>(std::move(input), options);
}

}  // namespace ksubset::io
