#include "io/text_column.hpp"

#include <algorithm>

#include "io/fields.hpp"
#include "io/limits.hpp"

namespace ksubset::io {
namespace {

class TextColumn final : public ColumnReader {
 public:
  TextColumn(Input input, const ColumnOptions& options) : records_(std::move(input), 0, kMiB) {
    const std::span<const Record> sample = records_.sample();
    const auto is_value = [&](std::string_view field) {
      return options.is_value(field_text(field));
    };
    // Names may hold commas and spaces, so whole lines get the first try.
    const auto is_whole = [&](const Record& record) { return is_value(trim(record.text)); };
    if (2 * std::count_if(sample.begin(), sample.end(), is_whole) < std::ssize(sample)) {
      delimiter_ = detect_delimiter(sample);
    }
    std::vector<Fields> lines;
    for (const Record& record : sample) lines.push_back(fields_of(record));

    const Index first = find_first_row(lines, options);
    records_.start_at(first);
    if (first == std::ssize(lines)) fail(name(), "has a header, but no rows");
    const Fields& row = lines[first];
    width_ = std::ssize(row);
    model_line_ = sample[first].line;

    std::vector<std::string> names;
    if (first > 0 && std::ssize(lines[first - 1]) + 1 >= width_) {
      if (std::ssize(lines[first - 1]) < width_) names.emplace_back();  // As R leaves it out.
      for (const std::string_view field : lines[first - 1]) names.push_back(field_text(field));
    }
    const std::string where = at_line(name(), sample[names.empty() ? first : first - 1].line);
    const auto usual = std::find_if(names.begin(), names.end(), [&](const std::string& text) {
      return is_usual_name(text, options);
    });
    if (!options.name.empty()) {
      column_ = find_column(where, names, width_, options.name);
    } else if (usual != names.end()) {
      column_ = usual - names.begin();
    } else if (width_ == 1) {
      if (first > 0 && options.header == Choice::detect) {
        options.notify(concat(where, ": took ", quote(sample[first - 1].text), " for a header"));
      }
    } else if (first + 1 == std::ssize(lines) && names.size() != 2 &&
               std::all_of(row.begin(), row.end(), is_value)) {
      one_line_.emplace(sample[first].text, delimiter_);
    } else if (width_ == 2 && ((!names.empty() && names[0].empty()) || !is_value(row[0]) ||
                               counts_rows(std::span(lines).subspan(first)))) {
      column_ = 1;
    } else {
      fail(where, "has ", width_, " columns; pick one with ", options.name_option,
           names.empty() ? ", by its position from 1" : ": " + quote_list(names));
    }
    width_ = std::max(width_, std::ssize(names));
  }

  [[nodiscard]] const std::string& name() const override { return records_.name(); }

  std::span<const Cell> read(Index most) override {
    cells_.clear();
    if (one_line_) {
      while (!one_line_->done() && std::ssize(cells_) < most) {
        const std::string_view field = one_line_->next();
        if (!field.empty() || !one_line_->done()) cells_.push_back({field, 0, model_line_});
      }
      return cells_;
    }
    for (const Record& record : records_.read(most)) {
      FieldCursor cursor(record.text, delimiter_);
      Cell& cell = cells_.emplace_back(Cell{{}, 0, record.line});
      for (Index column = 0; !cursor.done(); ++column) {
        const std::string_view field = cursor.next();
        if (column == column_) cell.field = field;
        if (column >= width_ && !unwrap(field).empty()) {
          fail(at_line(name(), record.line), "has more than the ", counted(width_, "field"),
               " of line ", model_line_, ": ", quote(record.text));
        }
      }
    }
    return cells_;
  }

 private:
  using Fields = std::vector<std::string_view>;

  /// Without the empty ones at its end. Of a list on one long line, the start is enough.
  [[nodiscard]] Fields fields_of(const Record& record) const {
    Fields fields;
    FieldCursor cursor(record.text.substr(record.text.starts_with("# ") ? 2 : 0), delimiter_);
    while (!cursor.done() && std::ssize(fields) < kMaxTextColumns) fields.push_back(cursor.next());
    while (fields.size() > 1 && unwrap(fields.back()).empty()) fields.pop_back();
    return fields;
  }

  static bool is_usual_name(const std::string& text, const ColumnOptions& options) {
    return std::count(options.usual_names.begin(), options.usual_names.end(), fold(text)) > 0;
  }

  static bool counts_rows(std::span<const Fields> rows) {
    Index expected = parse_integer(rows[0][0]) == 0 ? 0 : 1;
    return std::all_of(rows.begin(), rows.end(),
                       [&](const Fields& row) { return parse_integer(row[0]) == expected++; });
  }

  static Index find_first_row(std::span<const Fields> lines, const ColumnOptions& options) {
    if (options.header == Choice::no) return 0;
    const std::string wanted = fold(to_utf8(options.name));
    const Index count = std::ssize(lines);
    for (Index i = 0; i < count; ++i) {
      for (const std::string_view field : lines[i]) {
        const std::string text = field_text(field);
        const bool names_it = wanted.empty() ? is_usual_name(text, options) : fold(text) == wanted;
        if (names_it && !options.is_value(text) && lines[i].size() + 1 >= lines.back().size() &&
            (i == 0 || !has_value(lines[i - 1], options) ||
             lines[i - 1].size() != lines[i].size())) {
          return i + 1;
        }
      }
    }
    for (Index i = 0; i < count; ++i) {
      if (!has_value(lines[i], options)) continue;
      // pandas heads an unnamed series "0", which shows only beside an index or above names.
      const auto is_name = [](const Fields& line) { return !is_number(line.back()); };
      const bool above_names =
          i + 1 < count && std::all_of(&lines[i] + 1, &lines.back() + 1, is_name);
      const bool unnamed =
          lines[i].back() == "0" && (lines[i].size() == 1 ? above_names : lines[i][0].empty());
      return unnamed || (i == 0 && options.header == Choice::yes) ? i + 1 : i;
    }
    // Nothing is a value. Reading the first line says why.
    return options.header == Choice::yes ? 1 : 0;
  }

  static bool has_value(const Fields& line, const ColumnOptions& options) {
    return std::any_of(line.begin(), line.end(),
                       [&](std::string_view field) { return options.is_value(field_text(field)); });
  }

  RecordReader records_;
  char delimiter_ = kNoDelimiter;
  Index column_ = 0;
  Index width_ = 1;
  Index model_line_ = 0;
  /// Set if the whole list is one line.
  std::optional<FieldCursor> one_line_;
  std::vector<Cell> cells_;
};

}  // namespace

std::unique_ptr<ColumnReader> read_text_column(Input input, const ColumnOptions& options) {
  return std::make_unique<TextColumn>(std::move(input), options);
}

}  // namespace ksubset::io
