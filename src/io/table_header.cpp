// Where the rows start, and the header.

#include "io/table_detector.hpp"

namespace ksubset::io::detection {

/// A row is mostly numbers, or has its numbers where the last line has them. A damaged row has
/// to pass, so that it is reported rather than skipped as a title.
bool Detector::looks_like_row(Index index) const {
  const Line& line = lines_[index];
  const Line& last = lines_.back();
  if (line.is_comment) return false;
  if (line.numbers() + line.count(Kind::missing) > line.count(Kind::text)) return true;
  // Beside a list, columns of text may be filled in one row and empty in the next.
  if (options_.is_list && line.numbers() > 0 && line.size() == last.size() &&
      line.has_numbers_where(last)) {
    return true;
  }
  return line.numbers() > 0 && line.width() == last.width() &&
         line.count(Kind::text) <= last.count(Kind::text);
}

/// Whether a line runs 0, 1, 2..., as pandas names columns, perhaps between other names.
bool Detector::numbers_the_columns(const Line& line) {
  if (line.numbers() < 2 || line.count(Kind::fraction) + line.count(Kind::missing) > 0)
    return false;
  Index expected = 0;
  for (const std::string_view field : line.fields) {
    const std::optional<Index> value = parse_integer(field);
    // Counting from 1 is also how small examples go, so it takes an unnamed index as well.
    if (value == 1 && expected == 0 && line.kind(0) == Kind::empty) ++expected;
    if (value && *value != expected++) return false;
  }
  return true;
}

/// Whether a line's numbers could be the ids of classes: distinct integers, none negative.
bool Detector::lists_ids(const Line& line) {
  if (line.numbers() < 2 || line.count(Kind::fraction) + line.count(Kind::missing) > 0)
    return false;
  std::vector<double> ids;
  for (const std::string_view field : line.fields) {
    if (const std::optional<Index> id = parse_integer(field)) {
      if (*id < 0) return false;
      ids.push_back(static_cast<double>(*id));
    }
  }
  return all_distinct(std::move(ids));
}

/// The line that names a column, or -1.
Index Detector::line_with_name(const std::string& name) const {
  const std::string wanted = fold(to_utf8(trim(name)));
  // A list's column may be called 2020, which is no position.
  const bool is_position = !options_.is_list || parse_integer(wanted) <= lines_.back().size();
  if (wanted.empty() || (is_number(wanted) && is_position)) return -1;
  for (Index i = 0; i < std::ssize(lines_); ++i) {
    const Line& line = lines_[i];
    const Line& next = lines_[std::min(i + 1, std::ssize(lines_) - 1)];
    if (line.width() + 1 < next.width()) continue;
    if (line.count(Kind::fraction) > 0 && looks_like_row(i)) continue;
    const bool is_title = line.width() < next.width() && next.numbers() == 0;
    if (line.has_name(wanted) && !(is_title && next.has_name(wanted))) return i;
    if (is_number(wanted) && looks_like_row(i)) break;
  }
  return -1;
}

/// The line that names a column which the options expect, or -1.
Index Detector::named_header() const {
  if (options_.header == Choice::no) return -1;
  Index line = line_with_name(options_.list_column);
  if (line < 0) line = line_with_name(options_.side_column);
  for (const std::string& name : options_.usual_names) {
    if (line >= 0) break;
    line = line_with_name(name);
    // Such a word may also label a row, or be a title.
    if (line >= 0 && (looks_like_row(line) || line + 1 == std::ssize(lines_) ||
                      lines_[line].width() < lines_[line + 1].width())) {
      line = -1;
    }
  }
  return line;
}

/// Whether a list's first line of numbers is the header that pandas gives to unnamed columns.
/// A list's own first numbers are often small and whole, so nothing less will do.
bool Detector::is_pandas_header(Index index) const {
  const Line& line = lines_[index];
  if (index + 1 == std::ssize(lines_)) return false;
  const bool has_index = line.kind(0) == Kind::empty && lines_[index + 1].kind(0) != Kind::empty;
  if (line.numbers() == 1) return has_index && line.width() == 2 && unwrap(line.fields[1]) == "0";
  if (!numbers_the_columns(line)) return false;
  // "0,1" above "1,0.5" is an index and a number.
  return has_index || (has_fractions_from(index + 1) && lines_[index + 1].fields[0] != "1");
}

/// Whether a line of a list is a row whose number is missing or dressed, as "n/a" and "$5" are,
/// rather than a header. Names may hold digits too, so a header must stand above it.
bool Detector::is_damaged_row(Index index) const {
  const Line& line = lines_[index];
  const Line& last = lines_.back();
  if (line.is_empty_cell) return last.size() == 1 && (index > 0 || options_.header != Choice::yes);
  if (index == 0 || line.is_comment || line.size() != last.size() ||
      lines_[index - 1].width() != last.width()) {
    return false;
  }
  for (Index column = 0; column < last.size(); ++column) {
    if (last.is_numeric(column) && line.kind(column) == Kind::text &&
        !holds_bare_digits(line.fields[column])) {
      return false;
    }
  }
  return true;
}

/// In a list, a row that is passed over, or a header that is not, shifts every index.
void Detector::note_doubtful_start() const {
  const auto passed = std::span(lines_).first(layout_.first_row);
  const auto lines = std::count_if(passed.begin(), passed.end(),
                                   [](const Line& line) { return !line.is_comment; });
  const Line& first = rows()[0];
  const std::string where = at_line(file_, first.number);
  const bool one_column = lines_.back().width() == 1;
  const bool odd_header = one_column && lines > 0 && holds_bare_digits(passed.back().fields[0]);
  if ((lines > (layout_.names.empty() ? 0 : 1) || odd_header) && named_header() < 0) {
    options_.notify(where + ": taken for the first row, and what is above for a title or header");
  } else if (one_column &&
             first.number > 1 + (passed.empty() ? options_.skip_lines : passed.back().number)) {
    options_.notify(where + ": taken for the first row; the blank line above is no item");
  } else if (lines == 0 && options_.header == Choice::detect && one_column &&
             first.fields[0] == "0" && mostly_fractional_from(layout_.first_row + 1)) {
    options_.notify(where + ": taken for a row; if it is pandas' header, give --header yes");
  }
}

void Detector::find_header() {
  const Index count = std::ssize(lines_);
  const Index named = named_header();
  if (named >= 0) return take_header(named);

  Index first = 0;
  while (first < count && !looks_like_row(first)) ++first;
  if (first == count && count == 1 && lines_[0].size() > 1) take_header(0);
  if (first == count) {
    fail(at_line(file_, lines_.back().number), "found no row of numbers up to here; this line has ",
         counted(lines_.back().size(), "field"), ", starting with ",
         quote(field_text(lines_.back().fields[0])));
  }
  while (options_.is_list && first > 0 && is_damaged_row(first - 1)) --first;
  layout_.first_row = first;
  if (options_.header == Choice::no) return;
  if (first > 0 && fits_as_header(lines_[first - 1])) return take_header(first - 1);
  if (options_.header == Choice::yes) return take_header(first);
  if (options_.is_list) {
    if (!is_pandas_header(first)) return;
    if (lines_[first].kind(0) != Kind::empty) {
      options_.notify(at_line(file_, lines_[first].number) +
                      ": taken for a header; if it is a row, give --header no");
    }
    return take_header(first);
  }

  const Line& line = lines_[first];
  if (first + 1 == count || !lists_ids(line)) return;
  const bool counts = numbers_the_columns(line);
  const std::string where = at_line(file_, line.number);
  if (counts &&
      (line.kind(0) == Kind::empty || line.count(Kind::text) > lines_.back().count(Kind::text))) {
    take_header(first);
  } else if (counts ? has_fractions_from(first + 1) : mostly_fractional_from(first + 1)) {
    options_.notify(where + ": taken for a header; if it is a row, give --header no");
    take_header(first);
  } else if (counts || has_fractions_from(first + 1)) {
    options_.notify(where + ": taken for a row; if it is a header, give --header yes");
  }
}

/// A row may be damaged enough to pass for a title or a header.
void Detector::note_passed_numbers() const {
  for (const Line& line : std::span(lines_).first(layout_.first_row)) {
    if (line.is_comment || line.count(Kind::fraction) == 0) continue;
    options_.notify(at_line(file_, line.number) + ": holds numbers, but was not taken for a row");
  }
}

/// R leaves the name of its row names out, so that its header is one field short.
bool Detector::lacks_index_name(const Line& header) const {
  return header.size() + 1 == rows()[0].size() && header.kind(0) != Kind::empty &&
         rows()[0].width() == rows()[0].size() &&
         (counts_up(whole_numbers_in(0)) || count_in_column(0, Kind::text) == std::ssize(rows()));
}

/// A title that a spreadsheet has padded with separators has the fields, but not the names.
bool Detector::fits_as_header(const Line& line) const {
  const Index width = rows()[0].is_empty_cell ? 1 : rows()[0].width();
  return line.width() == width || lacks_index_name(line) ||
         (line.size() == rows()[0].size() && line.width() > 1) ||
         (line.width() > 2 && 2 * line.width() > width);
}

void Detector::take_header(Index index) {
  const Line& header = lines_[index];
  if (index + 1 == std::ssize(lines_)) {
    fail(at_line(file_, header.number), "has a header, but no rows");
  }
  layout_.first_row = index + 1;
  layout_.model_line = header.number;
  has_short_header_ = lacks_index_name(header);
  if (has_short_header_) layout_.names.emplace_back();
  for (const std::string_view field : header.fields) layout_.names.push_back(field_text(field));
}

}  // namespace ksubset::io::detection
