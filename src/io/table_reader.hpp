#pragma once

#include "io/table_doubts.hpp"
#include "io/tasks.hpp"

namespace ksubset::io {

/// A column's fields in the table's last block.
struct FieldColumn : ColumnReader {
  explicit FieldColumn(std::string of_file) : file(std::move(of_file)) {}
  [[nodiscard]] const std::string& name() const override { return file; }
  std::span<const Cell> read(Index /*most*/) override { return cells; }

  std::string file;
  std::vector<Cell> cells;
};

/// The numbers of a delimited text file. One thread cuts the lines, and all of them parse.
class TableReader final : public Table {
 public:
  TableReader(Input input, const ReadOptions& given) : Table(std::move(input), given) {
    for (const Record& record : sample) check_quotes(record);
    if (!options.side_column.empty()) set_aside(side_ = find(options.side_column));
    if (side_ < 0 && !for_list) offer_ids();
    if (for_labels && columns.size() == 1) set_aside(side_ = columns[0]);
    info_.name = file;
    info_.row_shape = {info_.cols = std::ssize(columns)};
    if (for_labels) return;
    // A column marks no total if all its rows say so, and no mean if it grades several "Average".
    for (Index i = 0; i < width(); ++i) {
      const auto claim = [i](const Line& row) { return claim_of(row.field(i)); };
      if (roles[i] == other && (all_rows(claim) || std::ranges::count(rows, kMayBeMean, claim) > 1))
        roles[i] = answer;
    }
    if (width() > kMaxTextColumns)
      fail(where, "has more fields than the limit of ", kMaxTextColumns);
    if (side_ == columns[0]) fail(where, "one column cannot hold both weights and names");
    if (options.decimal_comma == Choice::detect) choose_decimal_mark();
    info_.delimiter = delimiter;
    info_.field_names = names;
    info_.decimal_comma = comma_;
    for (const Index column : columns)
      if (has_header) info_.column_names.push_back(names[column]);
    if (info_.cols > 1 && std::ranges::count(options.keep_columns, "*") == 0)
      info_.doubtful_columns = doubt_classes(*this, side_);
  }

  [[nodiscard]] const MatrixInfo& info() const override { return info_; }
  [[nodiscard]] Index line_of(Index row) const override { return block_[row].line; }
  [[nodiscard]] std::string_view text_of(Index row) const override { return block_[row].text; }
  [[nodiscard]] double progress() const override { return records.progress(); }
  ColumnReader* side_column() override { return side_ < 0 ? nullptr : texts_[side_].get(); }

  RowBlock read(Index most) override {
    const Index cols = info_.cols;
    Index filled = 0;
    while (filled == 0 && !(block_ = records.read(most)).empty()) {
      values_.resize(block_.size() * cols);
      claims_.resize(block_.size());
      for (auto& [column, fields] : texts_) fields->cells.resize(block_.size());
      for_ranges(options.executor, std::ssize(block_), 1 + 4096 / cols, [&](Index row, Index end) {
        for (; row < end; ++row) claims_[row] = parse_row(row, &values_[row * cols]);
      });
      for (Index row = 0; row < std::ssize(block_); ++row) {
        if (is_comment(block_[row]) || is_total(row) || filled++ == row) continue;
        block_[filled - 1] = block_[row];
        std::copy_n(&values_[row * cols], cols, &values_[(filled - 1) * cols]);
        for (auto& [column, fields] : texts_) fields->cells[filled - 1] = fields->cells[row];
      }
    }
    for (auto& [column, fields] : texts_) fields->cells.resize(filled);
    if (filled == 0 && for_list) info_.total_line = skip(totals_.unnamed_total(width() > 1));
    return MatrixView<const double>(values_.data(), filled, cols);
  }

 private:
  std::shared_ptr<FieldColumn> set_aside(Index column) {
    roles[column] = wanted;
    return texts_.emplace(column, std::make_shared<FieldColumn>(file)).first->second;
  }

  void offer_ids() {
    using Id = IdColumn::Kind;
    const auto offer = [this](Index i, Id kind) {
      if (kind == Id::index && rows[0].field(i).starts_with('"')) kind = Id::row_names;
      id_columns.push_back({names[i], kind, {}, [=, this] { return set_aside(i); }});
      for (const Line& row : rows) id_columns.back().first.push_back(id_key({row.field(i)}));
    };
    for (const std::string& name : options.id_columns) offer(find(name), Id::chosen);
    for (Index i = 0; i < width(); ++i) {
      if (roles[i] == index || roles[i] == id) offer(i, roles[i] == id ? Id::id : Id::index);
      if (roles[i] == other) offer(i, Id::other);
    }
  }

  /// It is that of the first number where it cannot part thousands. With none such, it is in doubt.
  void choose_decimal_mark() {
    for (const Line& row : rows) {
      for (const Index column : columns) {
        const std::size_t mark = row.field(column).find_first_of(".,");
        if (!row.is(column, kNumber) || mark == std::string_view::npos) continue;
        comma_ = row.fields[column][mark] == ',';
        if (!groups_thousands(row.fields[column], row.fields[column][mark])) return;
      }
    }
    // Semicolons are the sign of a decimal comma. Lists are often of counts, and what writes
    // "4.500" as a decimal would not write "12" beside it.
    foreign_ = comma_ != (delimiter == ';') && (comma_ || for_list);
    may_group_ = foreign_ || (for_list && count(columns[0], kInteger) > 0);
  }

  /// How many of its lines have the fields of a row and half its numbers, as prose does not.
  [[nodiscard]] Index count_rows(const Record& record) const {
    std::string text(record.text);
    std::erase(text, '"');
    std::ranges::replace(text, '#', 'x');
    Index count = 0;
    for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
      end = std::min(text.find_first_of("\r\n", at), text.size());
      const Line line({{&text[at], end - at}}, delimiter, options);
      count += line.size() >= width() && 2 * line.count(kNumber) >= std::ssize(columns);
    }
    return count;
  }

  [[nodiscard]] bool is_comment(const Record& record) const {
    return record.has_comment_mark() && (columns[0] == 0 || count_rows(record) == 0);
  }

  /// Refuses a record of several lines that a stray quotation mark has joined.
  void check_quotes(const Record& record) const {
    if (!record.spans_lines || count_rows(record) < 2) return;
    fail(at_line(file, record.line), "a quotation mark opens a field of several lines that look ",
         "like rows; if the mark is text, put its field in quotation marks and double it");
  }

  /// Returns `line`, which is that of a total or 0. Refuses a total that is not to be skipped.
  [[nodiscard]] Index skip(Index line) const {
    if (line == 0 || options.skip_totals == Choice::yes) return line;
    fail(at_line(file, line), "this row may be the total of others; give --totals skip or keep");
  }

  bool is_total(Index row) {
    if (for_labels || options.skip_totals == Choice::no) return false;
    const Claim claim = block_[row].line == options.total_line ? kSure : claims_[row];
    return totals_.take(block_[row], values_[row * info_.cols], claim) && skip(block_[row].line);
  }

  [[nodiscard]] Claim parse_row(Index row, double* value) const {
    const Record& record = block_[row];
    Claim claim = kNoClaim;
    if (is_comment(record)) return claim;
    check_quotes(record);
    if (record.follows_blank && for_list && width() == 1 && !options.skip_blank_lines)
      fail(at_line(file, record.line - 1),
           "this blank line may be a missing weight; write 0 there, or give --skip-blank-lines");
    const bool careful = may_group_ && record.text.find(comma_ ? ',' : '.') != std::string::npos;
    const auto refuse = [&](const char* cause) {
      fail(at_line(file, record.line), cause, where, " calls for: ", quote(record.text));
    };
    FieldCursor cursor(record.text, delimiter);
    for (const Role& role : roles) {
      if (cursor.done() && role != blank) refuse("has fewer fields than ");
      const Index column = &role - roles.data();
      if (is_read(role)) {
        if (careful || !cursor.next_plain_number(*value, comma_))
          *value = parse_field(record.line, column, cursor.next());
        ++value;
        continue;
      }
      const std::string_view field = cursor.next();
      if (role == wanted) texts_.at(column)->cells[row] = {field, record.line};
      // A class may be called "Total".
      if (role != answer && (column != side_ || for_list)) claim = std::max(claim, claim_of(field));
    }
    while (!cursor.done())
      if (!unwrap(cursor.next()).empty()) refuse("has more fields than ");
    return claim;
  }

  [[nodiscard]] double parse_field(Index line, Index column, std::string_view field) const {
    const bool doubt = may_group_ && (foreign_ || unwrap(field).ends_with('0')) &&
                       groups_thousands(field, comma_ ? ',' : '.');
    std::string digits(field);
    // Once the decimal mark has been given, the other one can only part thousands.
    const bool grouped = groups_thousands(field, comma_ ? '.' : ',');
    if (grouped && options.decimal_comma != Choice::detect) std::erase(digits, comma_ ? '.' : ',');
    if (const auto value = parse_number(digits, comma_); value && !doubt) return *value;
    std::string advice = concat("correct it, or give ", for_list ? "--column" : "--skip-column");
    if (parse_number(field) || groups_thousands(field, ',') || groups_thousands(field, '.'))
      advice = "name the decimal mark: --decimal point or comma";
    if (line == rows[0].line) advice += "; --header and --skip-lines place the first row";
    fail(at_line(file, line), describe(column), " is ", quote(decode(unwrap(field))),
         doubt ? ", which may have a thousands separator; " : ", which is not a number; ", advice);
  }

  MatrixInfo info_;
  Index side_ = -1;
  std::map<Index, std::shared_ptr<FieldColumn>> texts_;
  bool comma_ = options.decimal_comma == Choice::yes;
  /// Whether the mark is unusual beside this delimiter, and whether it may part thousands instead.
  bool foreign_ = false, may_group_ = false;
  Totals totals_;
  std::span<Record> block_;
  std::vector<double> values_;
  std::vector<Claim> claims_;
};

/// Labels in a text file: one a line, all on one line, or one column of a table.
struct TableLabels final : ColumnReader {
  TableLabels(Input input, const ReadOptions& options) : table(std::move(input), options) {
    header_doubt = table.header_doubt;
    if (column != nullptr) id_columns = table.id_columns;
  }

  [[nodiscard]] const std::string& name() const override { return table.file; }
  std::span<const Cell> read(Index most) override {
    if (column != nullptr) {
      table.read(most);
      return column->read(most);
    }
    cell.value = line.next();
    return {&cell, line.done() && cell_bytes(cell).empty() ? 0U : 1U};
  }

  TableReader table;
  ColumnReader* column = table.side_column();
  FieldCursor line{table.rows[0].text, table.delimiter};
  Cell cell{{}, table.rows[0].line};
};

}  // namespace ksubset::io
