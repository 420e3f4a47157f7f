#include "io/table_layout.hpp"

#include "io/table_detector.hpp"

namespace ksubset::io {
namespace detection {

Detector::Detector(const std::string& file, std::span<const Record> sample,
                   const MatrixOptions& options)
    : file_(file), options_(options) {
  // The last line serves as a model of a row.
  while (sample.size() > 1 && sample.back().has_comment_mark()) {
    sample = sample.first(sample.size() - 1);
  }
  layout_.delimiter = options.delimiter != '\0'                  ? options.delimiter
                      : options.is_list && is_one_column(sample) ? kNoDelimiter
                                                                 : detect_delimiter(sample);
  for (Record record : sample) {
    Line& line = lines_.emplace_back();
    line.is_comment = record.has_comment_mark();
    if (line.is_comment) record.text.remove_prefix(2);
    line.is_empty_cell = record.is_empty_cell();
    line.number = record.line;
    line.fields = split(file, record, layout_.delimiter);
    for (const std::string_view field : line.fields) line.kinds.push_back(kind_of(field));
  }
}

TableLayout Detector::detect() && {
  find_header();
  if (options_.is_list) note_doubtful_start();
  note_passed_numbers();
  lines_.erase(std::remove_if(lines_.begin() + layout_.first_row, lines_.end(),
                              [](const Line& line) { return line.is_comment; }),
               lines_.end());
  if (options_.is_list) check_unnamed_fields();
  assign_roles();
  choose_decimal_mark();
  return std::move(layout_);
}

std::span<const Line> Detector::rows() const {
  return std::span(lines_).subspan(layout_.first_row);
}

Index Detector::count_in_column(Index column, Kind kind) const {
  return std::count_if(rows().begin(), rows().end(),
                       [&](const Line& row) { return row.kind(column) == kind; });
}

bool Detector::has_fractions_from(Index line) const {
  return std::any_of(lines_.begin() + line, lines_.end(),
                     [](const Line& row) { return row.count(Kind::fraction) > 0; });
}

/// A column's values if all are whole numbers, or else none.
std::vector<double> Detector::whole_numbers_in(Index column) const {
  std::vector<double> values;
  for (const Line& row : rows()) {
    const auto value = column < row.size() ? whole_number(row.fields[column]) : std::nullopt;
    if (!value) return {};
    values.push_back(*value);
  }
  return values;
}

/// Whether most of the rows from `line` on hold a number that is not whole.
bool Detector::mostly_fractional_from(Index line) const {
  return 2 * std::count_if(lines_.begin() + line, lines_.end(),
                           [](const Line& row) { return row.has_fractional_parts(); }) >
         std::ssize(lines_) - line;
}

/// "1,234" and "-12,345", but not "0,123".
bool Detector::could_group_thousands(std::string_view text, char mark) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const std::size_t place = text.find(mark);
  return place >= 1 && place <= 3 && text.size() == place + 4 && text[0] != '0';
}

void Detector::choose_decimal_mark() {
  layout_.decimal_comma = options_.decimal_comma == Choice::yes;
  if (options_.decimal_comma != Choice::detect) return;
  if (options_.is_list) refuse_grouped_counts();
  Index points = 0;
  Index commas = 0;
  Index doubtful = 0;
  std::string example;
  for (const Line& row : rows()) {
    for (Index column = 0; column < std::min(row.size(), std::ssize(layout_.roles)); ++column) {
      if (layout_.roles[column] != Role::number || row.kind(column) != Kind::fraction) continue;
      const std::string_view text = unwrap(row.fields[column]);
      if (text.find('.') != std::string_view::npos) ++points;
      if (text.find(',') == std::string_view::npos) continue;
      ++commas;
      if (could_group_thousands(text) && doubtful++ == 0) {
        example = concat(at_line(file_, row.number), ": ", quote(text));
      }
    }
  }
  layout_.decimal_comma = commas > points;
  if (layout_.decimal_comma && layout_.delimiter == kNoDelimiter && doubtful < commas) {
    options_.notify(file_ + ": read as one column with decimal commas");
  }
  // Semicolons are themselves the sign of a decimal comma.
  if (layout_.decimal_comma && doubtful == commas && layout_.delimiter != ';') {
    throw FileError(example +
                    " may have a decimal comma or a thousands separator; give "
                    "--decimal comma, or save the file without separators");
  }
}

}  // namespace detection

TableLayout detect_layout(const std::string& file, std::span<const Record> sample,
                          const MatrixOptions& options) {
  return detection::Detector(file, sample, options).detect();
}

std::string describe_column(const TableLayout& layout, Index column) {
  const bool named = column < std::ssize(layout.names) && !layout.names[column].empty();
  return concat("column ", column + 1, named ? concat(" (", quote(layout.names[column]), ')') : "");
}

}  // namespace ksubset::io
