// The rules for a list, which is one column among others.

#include "io/table_detector.hpp"

namespace ksubset::io::detection {

/// Whether each line of a list is one number. "1,5" may be two, so that takes a sign: a line with
/// no comma among the numbers or just above them.
bool Detector::is_one_column(std::span<const Record> sample) const {
  const auto is_whole = [](const Record& record) { return is_number(trim(record.text)); };
  const auto first = std::find_if(sample.begin(), sample.end(), is_whole);
  const auto numbers = std::count_if(first, sample.end(), is_whole);
  if (2 * numbers <= sample.end() - first) return false;

  std::vector<double> before_comma;
  for (const Record& record : std::span(first, sample.end())) {
    const std::string_view text = trim(record.text);
    const std::size_t comma = text.find(',');
    if (!is_whole(record) || comma == std::string_view::npos || text.starts_with('"')) continue;
    before_comma.push_back(parse_number(text.substr(0, comma), false).value_or(-1));
  }
  if (before_comma.empty() || options_.decimal_comma == Choice::yes) return true;
  const std::string_view above = first == sample.begin() ? "" : std::prev(first)->text;
  if (options_.decimal_comma == Choice::no || above.find(',') != std::string_view::npos) {
    return false;
  }
  if (std::ssize(before_comma) < numbers) return true;
  // Under a title, or R's header that is one name short, they may be an index and a number.
  if (!above.empty() && (numbers == 1 || counts_up(before_comma))) {
    fail(at_line(file_, first->line), quote(first->text),
         " may be one number or two; give --decimal comma or --delimiter comma");
  }
  return !above.empty();
}

/// Whether a field and the next could be one number, such as 1,200 or $1,200.50, cut at its
/// comma.
bool Detector::could_be_cut_number(const Line& row, Index column) {
  const std::string_view head = row.fields[column];
  const std::string_view tail = row.fields[column + 1];
  if (head.empty() || head.data() + head.size() + 1 != tail.data()) return false;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto before = std::find_if_not(head.rbegin(), head.rend(), is_digit) - head.rbegin();
  const auto after = std::find_if_not(tail.begin(), tail.end(), is_digit) - tail.begin();
  if (before < 1 || before > 3 || after != 3 || head[head.size() - before] == '0') return false;
  return (parse_integer(head) ||
          (is_formatted_number(head) && head.find('.') == std::string_view::npos)) &&
         (is_number(tail) || is_formatted_number(tail));
}

/// A field that the header does not name may be R's row name, or the rest of a number.
void Detector::check_unnamed_fields() const {
  const Index columns = std::ssize(layout_.names);
  const Line& first = rows()[0];
  // R quotes its row numbers. Under a single name, --delimiter says that there are two fields.
  const bool has_row_numbers =
      has_short_header_ && ((first.fields[0].starts_with('"') && first.is_numeric(0)) ||
                            (columns == 2 && options_.delimiter != '\0'));
  const bool may_be_cut = layout_.delimiter == ',' && !has_row_numbers;
  for (Index column = 0; may_be_cut && column + 1 < std::min(columns, first.size()); ++column) {
    if (!has_short_header_ && (layout_.names[column].empty() || !layout_.names[column + 1].empty()))
      continue;
    const auto fits = [&](const Line& row) {
      return row.width() <= column + 1 || could_be_cut_number(row, column);
    };
    if (could_be_cut_number(first, column) && std::all_of(rows().begin(), rows().end(), fits)) {
      fail(at_line(file_, first.number), "has more fields than the header has names, and ",
           quote(concat(first.fields[column], ',', first.fields[column + 1])),
           " may have a thousands separator; save the file without those, or name every column");
    }
  }
  if (has_short_header_) {
    options_.notify(at_line(file_, layout_.model_line) +
                    ": is one name short, so the first column was taken for row names, as R "
                    "writes them, and the names for those of the other columns");
  }
}

/// Amounts and shares are likelier to be the list than the years or postcodes beside them.
void Detector::refuse_formatted_column(Index column) const {
  Index formatted = 0;
  std::string example;
  for (const Line& row : rows()) {
    if (row.kind(column) != Kind::text || !is_formatted_number(row.fields[column])) continue;
    if (formatted++ > 0) continue;
    example = concat(at_line(file_, row.number), ": ", describe_column(layout_, column), " is ",
                     quote(field_text(row.fields[column])));
  }
  if (formatted > 0 && 2 * formatted >= count_in_column(column, Kind::text)) {
    throw FileError(example +
                    "; to use that column, save it as plain numbers, without currency or percent "
                    "signs or thousands separators; to use another, give --column");
  }
}

/// Says which column was picked, if there was a choice.
void Detector::note_list_column(Index picked, const std::vector<bool>& settled,
                                std::string_view why) const {
  for (Index column = 0; column < std::ssize(settled); ++column) {
    if (column == picked || settled[column] ||
        count_in_column(column, Kind::empty) == std::ssize(rows())) {
      continue;
    }
    return options_.notify(concat(file_, ": read ", describe_column(layout_, picked), why));
  }
}

/// A header whose name for the list is a number, such as a year, looks just like a row.
void Detector::note_possible_header(Index column) const {
  if (!layout_.names.empty() || options_.header != Choice::detect || rows().size() == 1) return;
  const auto is_year = [column](const Line& row) {
    const Index value = row.is_numeric(column) ? parse_integer(row.fields[column]).value_or(0) : 0;
    return value >= 1800 && value <= 2100;
  };
  const Line& first = rows()[0];
  if (first.is_numeric(column) &&
      (first.numbers() < first.width() || (is_year(first) && !is_year(rows()[1])))) {
    options_.notify(at_line(file_, first.number) +
                    ": taken for a row; if it is a header, give --header yes");
  }
}

/// The columns that could hold a list: those with numbers, less any index or id beside them.
std::vector<Index> Detector::list_candidates(const std::vector<bool>& settled,
                                             Index unnamed) const {
  constexpr Index kFewestToCount = 3;
  std::vector<Index> likely;
  std::vector<Index> numeric;
  for (Index column = unnamed; column < std::ssize(settled); ++column) {
    const Index numbers =
        count_in_column(column, Kind::integer) + count_in_column(column, Kind::fraction);
    if (!settled[column]) refuse_formatted_column(column);
    if (settled[column] ? layout_.roles[column] != Role::number
                        : numbers == 0 || count_in_column(column, Kind::text) > numbers) {
      continue;
    }
    numeric.push_back(column);
    const std::vector<double> whole = whole_numbers_in(column);
    const bool is_id =
        (!whole.empty() && !layout_.names.empty() && is_bookkeeping_name(layout_.names[column])) ||
        (numeric.size() == 1 && std::ssize(whole) >= kFewestToCount && counts_up(whole));
    if (settled[column] || !is_id) likely.push_back(column);
  }
  if (likely.size() == 1 && numeric.size() > 1) {
    options_.notify(concat(file_, ": read ", describe_column(layout_, likely[0]),
                           ", and took the other numbers for ids; --column picks another"));
  } else if (likely.size() == 1 || (numeric.size() == 1 && layout_.names.empty())) {
    note_list_column(numeric[0], settled, ", the only one of plain numbers");
  }
  if (likely.empty() && numeric.size() == 1 && !layout_.names.empty()) {
    options_.notify(concat(file_, ": read ", describe_column(layout_, numeric[0]),
                           ", which looks like ids, as no other holds numbers"));
  }
  return likely.empty() ? numeric : likely;
}

/// The columns of a list: one, unless there is doubt. None if its only row may be the list.
std::vector<Index> Detector::list_columns(const std::string& where,
                                          const std::vector<bool>& settled, Index unnamed) const {
  const Index columns = std::ssize(settled);
  if (!options_.list_column.empty()) {
    return {find_column(where, layout_.names, columns, options_.list_column)};
  }
  std::vector<Index> usual;
  for (Index column = 0; column < std::ssize(layout_.names); ++column) {
    const std::vector<std::string>& names = options_.usual_names;
    if (!settled[column] &&
        std::count(names.begin(), names.end(), fold(layout_.names[column])) > 0) {
      usual.push_back(column);
    }
  }
  if (usual.size() == 1)
    note_list_column(usual[0], settled, ", going by its name; --column picks another");
  if (!usual.empty() || rows().size() == 1) return usual;
  return list_candidates(settled, unnamed);
}

/// Leaves out every column but these and the side column.
void Detector::keep_only(const std::string& where, const std::vector<Index>& columns) {
  std::replace(layout_.roles.begin(), layout_.roles.end(), Role::number, Role::skipped);
  for (const Index column : columns) {
    if (layout_.roles[column] == Role::side) {
      fail(where, describe_column(layout_, column),
           " cannot hold both the numbers and their names");
    }
    layout_.roles[column] = Role::number;
  }
  // Rows may differ in their separators at the end.
  for (Index column = std::ssize(layout_.roles) - 1;
       layout_.roles[column] == Role::skipped &&
       (layout_.names.empty() || layout_.names[column].empty()) &&
       count_in_column(column, Kind::empty) == std::ssize(rows());
       --column) {
    layout_.roles[column] = Role::blank;
  }
}

/// Lists are often of counts, which are often written in thousands. The signs are a point among
/// semicolons, or "4.500" beside "12": what writes the one as a decimal would write "12.000".
void Detector::refuse_grouped_counts() const {
  bool bare = false;
  bool padded = false;
  bool foreign = false;
  std::string example;
  for (const Line& row : rows()) {
    for (Index column = 0; column < std::min(row.size(), std::ssize(layout_.roles)); ++column) {
      if (layout_.roles[column] != Role::number || !row.is_numeric(column)) continue;
      const std::string_view text = unwrap(row.fields[column]);
      if (row.kind(column) == Kind::integer) {
        if (text.size() > 3) return;
        bare |= text != "0";
        continue;
      }
      const bool by_point = could_group_thousands(text, '.');
      if ((!by_point && !could_group_thousands(text)) ||
          !parse_integer(text.substr(text.size() - 3))) {
        return;
      }
      padded |= text.ends_with('0');
      foreign |= by_point && layout_.delimiter == ';';
      if (example.empty()) example = concat(at_line(file_, row.number), ": ", quote(text));
    }
  }
  if (foreign || (bare && padded)) {
    throw FileError(example +
                    " may have a thousands separator; save the file without those, or if it is "
                    "a decimal mark give --decimal");
  }
}

}  // namespace ksubset::io::detection
