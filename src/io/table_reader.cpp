#include "io/table_reader.hpp"

#include "io/table_columns.hpp"
#include "io/tasks.hpp"

namespace ksubset::io {
namespace {

/// A column's fields in the table's last block.
struct FieldColumn : ColumnReader {
  std::string file;
  std::vector<Cell> cells;

  [[nodiscard]] const std::string& name() const override { return file; }
  std::span<const Cell> read(Index /*most*/) override { return cells; }
};

constexpr std::string_view kTotals = "total totals subtotal sum all totale totaal summe gesamt";
bool says_total(const Record& row) { return !find_word(row.text, kTotals).empty(); }

/// In lower case, the single words are common in vocabularies.
bool names_a_total(std::string_view field) {
  static constexpr std::array<std::string_view, 10> kNames = {
      "Total", "TOTAL", "Totals", "Sum", "Mean", "Average", "Totale", "Totaal", "Summe", "Gesamt"};
  // Most fields are ids, and are settled by their last digit.
  if (field.empty() || (field.back() >= '0' && field.back() <= '9' && field[0] != 'S'))
    return false;
  std::string_view cell = field.starts_with('"') ? unwrap(field) : field;
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return std::ranges::count(kNames, cell) > 0 || cell.starts_with("Subtotal") ||
         cell.ends_with(" total") || cell.ends_with(" Total") || cell.ends_with(" TOTAL");
}

class TableReader final : public MatrixReader {
 public:
  TableReader(Input input, const ReadOptions& options)
      : records_(std::move(input), options),
        table_(records_.input().name(), records_.sample(), options) {
    header_doubt = table_.header_doubt;
    info_.name = records_.input().name();
    info_.row_shape = {info_.cols = std::ssize(table_.columns)};
    info_.has_other_columns = table_.width() > info_.cols;
    info_.delimiter = table_.delimiter;
    info_.field_names = table_.names;
    for (const Index column : table_.columns)
      if (table_.has_header) info_.column_names.push_back(table_.names[column]);
    for (const Record& record : records_.sample()) check_quotes(record);
    records_.start_at(table_.start);
    for (const Line& row : table_.rows)
      usual_totals_ = std::min(usual_totals_, std::ranges::count_if(row.fields, names_a_total));
    if (!options.side_column.empty()) set_aside(side_ = table_.find(options.side_column));
    if (side_ < 0 && !list_) offer_ids();
    if (table_.is_for(Purpose::labels)) {
      if (info_.cols == 1) set_aside(side_ = table_.columns[0]);
      return;
    }
    if (table_.width() > kMaxTextColumns)
      fail(table_.where, "has more fields than the limit of ", kMaxTextColumns);
    if (side_ == table_.columns[0])
      fail(table_.where, "one column cannot hold both weights and names");
    if (options.decimal_comma == Choice::detect) choose_decimal_mark();
    info_.decimal_comma = comma_;
    if (info_.cols > 1 && std::ranges::count(options.keep_columns, "*") == 0)
      info_.doubtful_columns = ClassDoubts(table_).find();
  }

  [[nodiscard]] const Table& table() const { return table_; }
  [[nodiscard]] const MatrixInfo& info() const override { return info_; }
  [[nodiscard]] Index line_of(Index row) const override { return block_[row].line; }
  [[nodiscard]] std::string_view text_of(Index row) const override { return block_[row].text; }
  [[nodiscard]] double progress() const override { return records_.progress(); }
  ColumnReader* side_column() override { return side_ < 0 ? nullptr : set_aside_[side_].get(); }

  RowBlock read(Index most) override {
    constexpr Index kGrainNumbers = 4096;
    const Index cols = info_.cols;
    Index kept = 0;
    while (kept == 0 && !(block_ = records_.read(most)).empty()) {
      const Index rows = std::ssize(block_);
      values_.resize(rows * cols);
      named_totals_.resize(rows);
      for (auto& [column, fields] : set_aside_) fields->cells.resize(rows);
      for_ranges(options_.executor, rows, 1 + kGrainNumbers / cols, [&](Index row, Index end) {
        for (; row < end; ++row) named_totals_[row] = parse_row(row, &values_[row * cols]);
      });
      for (Index row = 0; row < rows; ++row) {
        if (is_comment(block_[row]) || is_total(row) || kept++ == row) continue;
        block_[kept - 1] = block_[row];
        std::copy_n(&values_[row * cols], cols, &values_[(kept - 1) * cols]);
        for (auto& [column, fields] : set_aside_) fields->cells[kept - 1] = fields->cells[row];
      }
    }
    for (auto& [column, fields] : set_aside_) fields->cells.resize(kept);
    return MatrixView<const double>(values_.data(), kept, cols);
  }

 private:
  std::shared_ptr<FieldColumn> set_aside(Index column) {
    table_.roles[column] = Table::wanted;
    const auto& fields = set_aside_.emplace(column, std::make_shared<FieldColumn>()).first->second;
    fields->file = info_.name;
    return fields;
  }

  void offer_ids() {
    using enum IdColumn::Kind;
    const auto offer = [this](Index column, IdColumn::Kind kind) {
      IdColumn ids{table_.names[column], kind, {}, [=, this] { return set_aside(column); }};
      for (const Line& row : table_.rows) ids.first.push_back(id_key({row.field(column)}));
      id_columns.push_back(std::move(ids));
    };
    for (const std::string& name : options_.id_columns) offer(table_.find(name), chosen);
    for (Index column = 0; column < table_.width(); ++column) {
      const bool quoted = table_.rows[0].field(column).starts_with('"');
      if (table_.roles[column] == Table::index) offer(column, quoted ? row_names : index);
      if (table_.roles[column] == Table::id) offer(column, id);
      if (table_.roles[column] == Table::other) offer(column, other);
    }
  }

  /// It is that of the first number where it cannot part thousands. With none such, it is in doubt.
  void choose_decimal_mark() {
    for (const Line& row : table_.rows) {
      for (const Index column : table_.columns) {
        const std::size_t mark = row.field(column).find_first_of(".,");
        if (!row.is(column, kNumber) || mark == std::string_view::npos) continue;
        comma_ = row.fields[column][mark] == ',';
        if (!groups_thousands(row.fields[column], row.fields[column][mark])) return;
      }
    }
    // Semicolons are the sign of a decimal comma. Lists are often of counts, and what writes
    // "4.500" as a decimal would not write "12" beside it.
    foreign_ = comma_ != (table_.delimiter == ';') && (comma_ || list_);
    may_group_ = foreign_ || (list_ && table_.count(table_.columns[0], kInteger) > 0);
  }

  /// How many of its lines have the fields of a row and half its numbers, as prose does not.
  [[nodiscard]] Index count_rows(const Record& record) const {
    std::string text(record.text);
    std::erase(text, '"');
    const Index fewest = table_.width() - std::ranges::count(table_.roles, Table::blank);
    Index rows = 0;
    for (std::string_view rest = text; !rest.empty();) {
      const Line line({rest.substr(0, rest.find_first_of("\r\n"))}, table_.delimiter, options_);
      rest.remove_prefix(std::min(line.text.size() + 1, rest.size()));
      rows += Index{line.size() >= fewest && 2 * line.count(kNumber) >= info_.cols};
    }
    return rows;
  }

  [[nodiscard]] bool is_comment(const Record& record) const {
    return record.has_comment_mark() && (table_.columns[0] == 0 || count_rows(record) == 0);
  }

  /// Refuses a record of several lines that a stray quotation mark has joined.
  void check_quotes(const Record& record) const {
    if (!record.spans_lines || count_rows(record) < 2) return;
    fail(at_line(info_.name, record.line), "a quotation mark opens a field of several lines that ",
         "look like rows; if the mark is text, put its field in quotation marks and double it");
  }

  /// A total has a cell that names it so. Or it has a word such as "all" and adds up the rows
  /// above, from the top or from the last total.
  bool is_total(Index row) {
    if (table_.is_for(Purpose::labels) || options_.skip_totals == Choice::no) return false;
    const Record& record = block_[row];
    const double value = values_[row * info_.cols];
    const auto near = [&](double sum) { return std::abs(value - sum) < 0.02 * std::abs(sum); };
    const bool large = list_ && 2 * value >= sum_;
    const bool total = named_totals_[row] > usual_totals_ ||
                       (large && FieldCursor(record.text, table_.delimiter).next() == "total") ||
                       ((near(sum_) || near(subtotal_)) && !all_say_total_ && says_total(record));
    if (total && options_.skip_totals == Choice::detect)
      fail(at_line(info_.name, record.line), kMayBeTotal);
    sum_ += total ? 0 : value;
    subtotal_ = total ? 0 : subtotal_ + value;
    return total;
  }

  /// Returns how many of its cells name a total.
  [[nodiscard]] Index parse_row(Index row, double* value) const {
    const Record& record = block_[row];
    if (is_comment(record)) return 0;
    check_quotes(record);
    if (record.follows_blank && list_ && table_.width() == 1 && !options_.skip_blank_lines &&
        (table_.has_header || record.line > table_.start.line)) {
      fail(at_line(info_.name, record.line - 1),
           "this blank line may be a missing weight; write 0 there, or give --skip-blank-lines");
    }
    const bool careful = may_group_ && record.text.find(comma_ ? ',' : '.') != std::string::npos;
    const auto refuse = [&](const char* count) {
      fail(at_line(info_.name, record.line), "has ", count, " fields than ", table_.where,
           " calls for: ", quote(record.text));
    };
    Index totals = 0;
    FieldCursor cursor(record.text, table_.delimiter);
    for (const Table::Role& role : table_.roles) {
      if (cursor.done() && role != Table::blank) refuse("fewer");
      const Index column = &role - table_.roles.data();
      if (Table::is_read(role)) {
        if (careful || !cursor.next_plain_number(*value, comma_))
          *value = parse_field(record, column, cursor.next());
        ++value;
        continue;
      }
      const std::string_view field = cursor.next();
      if (role == Table::wanted) set_aside_.at(column)->cells[row] = {field, record.line};
      if (role == Table::blank && !unwrap(field).empty()) refuse("more");
      // A class may be called "Total".
      if (column != side_ || list_) totals += Index{names_a_total(field)};
    }
    while (!cursor.done())
      if (!unwrap(cursor.next()).empty()) refuse("more");
    return totals;
  }

  [[nodiscard]] double parse_field(const Record& record, Index column,
                                   std::string_view field) const {
    const bool unsure = may_group_ && (foreign_ || unwrap(field).ends_with('0')) &&
                        groups_thousands(field, comma_ ? ',' : '.');
    std::string digits(field);
    // Once the decimal mark has been given, the other one can only part thousands.
    const bool grouped = groups_thousands(field, comma_ ? '.' : ',');
    if (grouped && options_.decimal_comma != Choice::detect) std::erase(digits, comma_ ? '.' : ',');
    if (const auto value = parse_number(digits, comma_); value && !unsure) return *value;
    std::string advice =
        list_ ? "correct it, or pick another --column" : "correct it, or give --skip-column";
    if (parse_number(field) || groups_thousands(field, ',') || groups_thousands(field, '.'))
      advice = "name the decimal mark: --decimal point or comma";
    if (record.line == table_.start.line && !unsure)
      advice += "; --header and --skip-lines place the first row";
    fail(at_line(info_.name, record.line), table_.describe(column), " is ",
         quote(decode(unwrap(field))),
         unsure ? ", which may have a thousands separator; " : ", which is not a number; ", advice);
  }

  RecordReader records_;
  Table table_;
  const ReadOptions& options_ = table_.options;
  bool list_ = table_.is_for(Purpose::list);
  MatrixInfo info_;
  Index side_ = -1;
  std::map<Index, std::shared_ptr<FieldColumn>> set_aside_;
  bool comma_ = options_.decimal_comma == Choice::yes;
  /// Whether the mark is unusual beside this delimiter, and whether it may part thousands instead.
  bool foreign_ = false;
  bool may_group_ = false;
  /// How many cells name a total: in each row of the block, and in even the plainest row.
  std::vector<Index> named_totals_;
  Index usual_totals_ = kMaxTextColumns;
  bool all_say_total_ = table_.all_rows(says_total);
  /// Of the first column of numbers: from the top, and since the last total.
  double sum_ = 0;
  double subtotal_ = 0;
  std::span<Record> block_;
  std::vector<double> values_;
};

class TableLabels final : public ColumnReader {
 public:
  TableLabels(Input input, const ReadOptions& options) : reader_(std::move(input), options) {
    header_doubt = reader_.header_doubt;
    if (reader_.side_column() != nullptr) id_columns = reader_.id_columns;
  }

  [[nodiscard]] const std::string& name() const override { return reader_.info().name; }

  std::span<const Cell> read(Index most) override {
    if (ColumnReader* column = reader_.side_column()) {
      reader_.read(most);
      return column->read(most);
    }
    cell_.value = one_line_.next();
    return {&cell_, one_line_.done() && cell_bytes(cell_).empty() ? 0U : 1U};
  }

 private:
  TableReader reader_;
  /// For labels that are all on one line.
  FieldCursor one_line_{reader_.table().rows[0].text, reader_.table().delimiter};
  Cell cell_{{}, reader_.table().rows[0].line};
};

}  // namespace

std::unique_ptr<MatrixReader> read_table(Input input, const ReadOptions& options) {
  return std::make_unique<TableReader>(std::move(input), options);
}

std::unique_ptr<ColumnReader> read_table_labels(Input input, const ReadOptions& options) {
  return std::make_unique<TableLabels>(std::move(input), options);
}

}  // namespace ksubset::io
