#include "io/table_layout.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "io/fields.hpp"

namespace ksubset::io {
namespace {

enum class Kind : std::uint8_t { empty, integer, fraction, missing, text };

Kind kind_of(std::string_view field) {
  if (unwrap(field).empty()) return Kind::empty;
  if (parse_integer(field)) return Kind::integer;
  if (is_number(field)) return Kind::fraction;
  return is_missing(field) ? Kind::missing : Kind::text;
}

/// With either decimal mark.
std::optional<double> finite_number(std::string_view field) {
  std::optional<double> value = parse_number(field, false);
  if (!value) value = parse_number(field, true);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

/// However it is written: 3, 3.0 or 3.000e+00.
std::optional<double> whole_number(std::string_view field) {
  const std::optional<double> value = finite_number(field);
  return value && *value == std::trunc(*value) ? value : std::nullopt;
}

/// Unlike Kind::fraction, which goes by how a number is written, this excludes 3.0 and -inf.
bool has_fractional_part(std::string_view field) {
  const std::optional<double> value = finite_number(field);
  return value && *value != std::trunc(*value);
}

/// Whether text has digits that are not part of a word: "$5" and "about 5", but not "P75".
bool holds_bare_digits(std::string_view text) {
  constexpr std::string_view kFullWidth = "\xef\xbc";  // starts the digits of East Asian keyboards
  const std::size_t digit = text.find_first_of("0123456789");
  if (digit == std::string_view::npos) return unwrap(text).starts_with(kFullWidth);
  return digit == 0 ||
         (std::isalpha(static_cast<unsigned char>(text[digit - 1])) == 0 && text[digit - 1] != '_');
}

bool all_distinct(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

/// Whether values run 0, 1, 2... or 1, 2, 3...
bool counts_up(std::span<const double> values) {
  const auto skips = [](double a, double b) { return b != a + 1; };
  return !values.empty() && (values[0] == 0 || values[0] == 1) &&
         std::adjacent_find(values.begin(), values.end(), skips) == values.end();
}

/// Names of columns that stand beside scores. As classes have such names too ("id" is Indonesian),
/// they count only above whole numbers.
bool is_bookkeeping_name(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"#",
                                                           "id",
                                                           "idx",
                                                           "index",
                                                           "row",
                                                           "rowid",
                                                           "row_num",
                                                           "uid",
                                                           "no.",
                                                           "nr",
                                                           "sample",
                                                           "image",
                                                           "fold",
                                                           "epoch",
                                                           "label",
                                                           "labels",
                                                           "target",
                                                           "class",
                                                           "y",
                                                           "y_true",
                                                           "y_pred",
                                                           "prediction",
                                                           "pred",
                                                           "predicted",
                                                           "gt",
                                                           "ground_truth",
                                                           "argmax",
                                                           "pred_class",
                                                           "predicted_class",
                                                           "true_class"});
  constexpr auto kEndings =
      std::to_array<std::string_view>({"_id", " id", "_idx", "_index", "_label"});
  const std::string key = fold(name);
  // "ImageId" and "imageID", but neither "orchid" nor "SQUID".
  const bool camel_id = name.size() > 2 && (name.ends_with("Id") || name.ends_with("ID")) &&
                        name[name.size() - 3] >= 'a' && name[name.size() - 3] <= 'z';
  return camel_id || key.starts_with("unnamed: ") ||
         std::find(kNames.begin(), kNames.end(), key) != kNames.end() ||
         std::any_of(kEndings.begin(), kEndings.end(),
                     [&](std::string_view ending) { return key.ends_with(ending); });
}

struct Line {
  Index number = 0;
  /// It is split all the same, since numpy.savetxt writes its header as a comment.
  bool is_comment = false;
  bool is_empty_cell = false;
  std::vector<std::string_view> fields;
  std::vector<Kind> kinds;

  [[nodiscard]] Index size() const { return std::ssize(fields); }
  [[nodiscard]] Kind kind(Index column) const {
    return column < size() ? kinds[column] : Kind::empty;
  }
  [[nodiscard]] Index count(Kind wanted) const {
    return std::count(kinds.begin(), kinds.end(), wanted);
  }
  [[nodiscard]] Index numbers() const { return count(Kind::integer) + count(Kind::fraction); }
  [[nodiscard]] bool has_fractional_parts() const {
    return std::any_of(fields.begin(), fields.end(), has_fractional_part);
  }
  [[nodiscard]] bool is_numeric(Index column) const {
    return kind(column) == Kind::integer || kind(column) == Kind::fraction;
  }
  [[nodiscard]] bool has_numbers_where(const Line& other) const {
    for (Index column = 0; column < other.size(); ++column) {
      if (other.is_numeric(column) && kind(column) == Kind::text) return false;
    }
    return true;
  }
  [[nodiscard]] bool has_name(const std::string& folded) const {
    return std::any_of(fields.begin(), fields.end(),
                       [&](std::string_view field) { return fold(field_text(field)) == folded; });
  }
  /// Without the empty fields at its end.
  [[nodiscard]] Index width() const {
    Index columns = size();
    while (columns > 0 && kinds[columns - 1] == Kind::empty) --columns;
    return columns;
  }
};

class Detector {
 public:
  Detector(const std::string& file, std::span<const Record> sample, const MatrixOptions& options)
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

  TableLayout detect() && {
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

 private:
  /// Whether each line of a list is one number. "1,5" may be two, so that takes a sign: a line with
  /// no comma among the numbers or just above them.
  [[nodiscard]] bool is_one_column(std::span<const Record> sample) const {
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

  [[nodiscard]] std::span<const Line> rows() const {
    return std::span(lines_).subspan(layout_.first_row);
  }

  [[nodiscard]] Index count_in_column(Index column, Kind kind) const {
    return std::count_if(rows().begin(), rows().end(),
                         [&](const Line& row) { return row.kind(column) == kind; });
  }

  [[nodiscard]] bool has_fractions_from(Index line) const {
    return std::any_of(lines_.begin() + line, lines_.end(),
                       [](const Line& row) { return row.count(Kind::fraction) > 0; });
  }

  /// A column's values if all are whole numbers, or else none.
  [[nodiscard]] std::vector<double> whole_numbers_in(Index column) const {
    std::vector<double> values;
    for (const Line& row : rows()) {
      const auto value = column < row.size() ? whole_number(row.fields[column]) : std::nullopt;
      if (!value) return {};
      values.push_back(*value);
    }
    return values;
  }

  /// Whether most of the rows from `line` on hold a number that is not whole.
  [[nodiscard]] bool mostly_fractional_from(Index line) const {
    return 2 * std::count_if(lines_.begin() + line, lines_.end(),
                             [](const Line& row) { return row.has_fractional_parts(); }) >
           std::ssize(lines_) - line;
  }

  /// A row is mostly numbers, or has its numbers where the last line has them. A damaged row has
  /// to pass, so that it is reported rather than skipped as a title.
  [[nodiscard]] bool looks_like_row(Index index) const {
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
  [[nodiscard]] static bool numbers_the_columns(const Line& line) {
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
  [[nodiscard]] static bool lists_ids(const Line& line) {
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
  [[nodiscard]] Index line_with_name(const std::string& name) const {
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
  [[nodiscard]] Index named_header() const {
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
  [[nodiscard]] bool is_pandas_header(Index index) const {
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
  [[nodiscard]] bool is_damaged_row(Index index) const {
    const Line& line = lines_[index];
    const Line& last = lines_.back();
    if (line.is_empty_cell)
      return last.size() == 1 && (index > 0 || options_.header != Choice::yes);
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
  void note_doubtful_start() const {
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

  void find_header() {
    const Index count = std::ssize(lines_);
    const Index named = named_header();
    if (named >= 0) return take_header(named);

    Index first = 0;
    while (first < count && !looks_like_row(first)) ++first;
    if (first == count && count == 1 && lines_[0].size() > 1) take_header(0);
    if (first == count) {
      fail(at_line(file_, lines_.back().number),
           "found no row of numbers up to here; this line has ",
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
  void note_passed_numbers() const {
    for (const Line& line : std::span(lines_).first(layout_.first_row)) {
      if (line.is_comment || line.count(Kind::fraction) == 0) continue;
      options_.notify(at_line(file_, line.number) + ": holds numbers, but was not taken for a row");
    }
  }

  /// R leaves the name of its row names out, so that its header is one field short.
  [[nodiscard]] bool lacks_index_name(const Line& header) const {
    return header.size() + 1 == rows()[0].size() && header.kind(0) != Kind::empty &&
           rows()[0].width() == rows()[0].size() &&
           (counts_up(whole_numbers_in(0)) || count_in_column(0, Kind::text) == std::ssize(rows()));
  }

  /// A title that a spreadsheet has padded with separators has the fields, but not the names.
  [[nodiscard]] bool fits_as_header(const Line& line) const {
    const Index width = rows()[0].is_empty_cell ? 1 : rows()[0].width();
    return line.width() == width || lacks_index_name(line) ||
           (line.size() == rows()[0].size() && line.width() > 1) ||
           (line.width() > 2 && 2 * line.width() > width);
  }

  void take_header(Index index) {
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

  /// Whether a field and the next could be one number, such as 1,200 or $1,200.50, cut at its
  /// comma.
  [[nodiscard]] static bool could_be_cut_number(const Line& row, Index column) {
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
  void check_unnamed_fields() const {
    const Index columns = std::ssize(layout_.names);
    const Line& first = rows()[0];
    // R quotes its row numbers. Under a single name, --delimiter says that there are two fields.
    const bool has_row_numbers =
        has_short_header_ && ((first.fields[0].starts_with('"') && first.is_numeric(0)) ||
                              (columns == 2 && options_.delimiter != '\0'));
    const bool may_be_cut = layout_.delimiter == ',' && !has_row_numbers;
    for (Index column = 0; may_be_cut && column + 1 < std::min(columns, first.size()); ++column) {
      if (!has_short_header_ &&
          (layout_.names[column].empty() || !layout_.names[column + 1].empty()))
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

  /// What a column is judged against.
  struct Surroundings {
    Index row_width = 0;
    /// The columns before the first that has a name, if there is a header.
    Index unnamed = 0;
    /// Some number is written as a fraction, if only as 3.0.
    bool any_fractions = false;
    /// Most rows hold a number that is not whole.
    bool fractional = false;
    /// No class has come yet.
    bool leading = true;
  };

  /// Why a column of whole numbers is no class, or nothing if it may be one.
  [[nodiscard]] std::string_view why_not_a_class(Index column, const std::string& name,
                                                 const Surroundings& around) const {
    // In fewer rows, coarse scores are whole and distinct by chance.
    constexpr Index kFewestToCount = 3;
    constexpr Index kFewestIds = 5;
    const std::vector<double> values = whole_numbers_in(column);
    if (values.empty()) return {};
    const Index height = std::ssize(values);
    const bool plain = count_in_column(column, Kind::integer) == height;
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    // A class that is never predicted may be 0.0 throughout.
    const bool stands_out = plain
                                ? column == 0 || around.any_fractions
                                : around.fractional && height >= kFewestToCount && *least != *most;
    if (fold(name) == "label" || (stands_out && is_bookkeeping_name(name))) {
      return "holds whole numbers under such a name";
    }
    if (!around.leading) return {};
    if (height >= kFewestToCount && counts_up(values) &&
        (around.fractional || (plain && around.any_fractions))) {
      return "counts the rows";
    }
    if (height >= kFewestIds && around.fractional && *least >= 0 && all_distinct(values)) {
      return "holds a different whole number in each row";
    }
    return {};
  }

  [[nodiscard]] Role guess_role(Index column, const Surroundings& around,
                                std::string& reason) const {
    const bool has_header = !layout_.names.empty();
    const std::string name = has_header ? layout_.names[column] : "";
    const Index height = std::ssize(rows());
    const Index empty = count_in_column(column, Kind::empty);
    const Index numbers =
        count_in_column(column, Kind::integer) + count_in_column(column, Kind::fraction);

    const bool at_edge = column == 0 || column >= around.row_width;
    if (name.empty() && empty == height && (has_header || at_edge)) return Role::blank;
    if (column < around.unnamed) {
      if (column > 0) reason = "has no name, like the index before it";
      return Role::skipped;
    }
    // In a lone row, or with no name above it, text may as well be a damaged number.
    if (count_in_column(column, Kind::text) > numbers &&
        (column == 0 || (has_header && height > 1))) {
      reason = numbers == 0 ? "holds text" : "holds mostly text";
    } else {
      reason = why_not_a_class(column, name, around);
    }
    return reason.empty() ? Role::number : Role::skipped;
  }

  /// One note for all, since sparse scores may have hundreds of such columns.
  void note_whole_classes(std::span<const Index> columns) const {
    constexpr std::size_t kMostNamed = 5;
    if (columns.empty()) return;
    std::string list;
    for (const Index column : columns.first(std::min(columns.size(), kMostNamed))) {
      list += concat(list.empty() ? "" : ", ", describe_column(layout_, column));
    }
    if (columns.size() > kMostNamed) list += concat(" and ", columns.size() - kMostNamed, " more");
    options_.notify(concat(
        file_, ": took ", list, columns.size() == 1 ? " for a class" : " for classes",
        ", despite only whole numbers in the first rows; --skip-column leaves a column out"));
  }

  /// Amounts and shares are likelier to be the list than the years or postcodes beside them.
  void refuse_formatted_column(Index column) const {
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
  void note_list_column(Index picked, const std::vector<bool>& settled,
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
  void note_possible_header(Index column) const {
    if (!layout_.names.empty() || options_.header != Choice::detect || rows().size() == 1) return;
    const auto is_year = [column](const Line& row) {
      const Index value =
          row.is_numeric(column) ? parse_integer(row.fields[column]).value_or(0) : 0;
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
  [[nodiscard]] std::vector<Index> list_candidates(const std::vector<bool>& settled,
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
          (!whole.empty() && !layout_.names.empty() &&
           is_bookkeeping_name(layout_.names[column])) ||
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
  [[nodiscard]] std::vector<Index> list_columns(const std::string& where,
                                                const std::vector<bool>& settled,
                                                Index unnamed) const {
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
  void keep_only(const std::string& where, const std::vector<Index>& columns) {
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

  void assign_roles() {
    const bool has_header = !layout_.names.empty();
    if (!has_header) layout_.model_line = rows()[0].number;
    const std::string where = at_line(file_, layout_.model_line);
    const Index columns = has_header ? std::ssize(layout_.names) : rows()[0].size();

    std::vector<bool> settled(columns);
    layout_.roles.resize(columns);
    const auto settle = [&](const std::string& name, Role role) {
      const Index column = find_column(where, layout_.names, columns, name);
      layout_.roles[column] = role;
      settled[column] = true;
    };
    for (const std::string& name : options_.keep_columns) settle(name, Role::number);
    for (const std::string& name : options_.skip_columns) settle(name, Role::skipped);
    if (!options_.side_column.empty()) settle(options_.side_column, Role::side);

    const auto named = std::find_if(layout_.names.begin(), layout_.names.end(),
                                    [](const std::string& name) { return !name.empty(); });
    if (options_.is_list) {
      const std::vector<Index> list = list_columns(where, settled, named - layout_.names.begin());
      if (list.size() == 1) note_possible_header(list[0]);
      if (!list.empty()) return keep_only(where, list);
    }
    Surroundings around{.row_width = rows()[0].width(),
                        .unnamed = named - layout_.names.begin(),
                        .any_fractions = has_fractions_from(layout_.first_row),
                        .fractional = mostly_fractional_from(layout_.first_row)};
    const bool any_fractional = std::any_of(
        rows().begin(), rows().end(), [](const Line& row) { return row.has_fractional_parts(); });
    std::vector<Index> whole_classes;
    Index notes = 0;
    for (Index column = 0; column < columns; ++column) {
      std::string reason;
      if (!settled[column]) layout_.roles[column] = guess_role(column, around, reason);
      if (options_.is_list && column == 0 && layout_.roles[0] == Role::blank) reason = "is empty";
      if (layout_.roles[column] == Role::number) {
        around.leading = false;
        if (!settled[column] && any_fractional && !whole_numbers_in(column).empty()) {
          whole_classes.push_back(column);
        }
      }
      if (reason.empty() || ++notes > 10) continue;
      options_.notify(concat(file_, ": left out ", describe_column(layout_, column), ", which ",
                             reason, "; --keep-column overrides that"));
    }
    if (!options_.is_list) note_whole_classes(whole_classes);
    if (std::count(layout_.roles.begin(), layout_.roles.end(), Role::number) == 0) {
      fail(where, "has no column of numbers");
    }
  }

  /// "1,234" and "-12,345", but not "0,123".
  static bool could_group_thousands(std::string_view text, char mark = ',') {
    if (text.starts_with('-')) text.remove_prefix(1);
    const std::size_t place = text.find(mark);
    return place >= 1 && place <= 3 && text.size() == place + 4 && text[0] != '0';
  }

  /// Lists are often of counts, which are often written in thousands. The signs are a point among
  /// semicolons, or "4.500" beside "12": what writes the one as a decimal would write "12.000".
  void refuse_grouped_counts() const {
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

  void choose_decimal_mark() {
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

  const std::string& file_;
  const MatrixOptions& options_;
  std::vector<Line> lines_;
  TableLayout layout_;
  bool has_short_header_ = false;
};

}  // namespace

TableLayout detect_layout(const std::string& file, std::span<const Record> sample,
                          const MatrixOptions& options) {
  return Detector(file, sample, options).detect();
}

std::string describe_column(const TableLayout& layout, Index column) {
  const bool named = column < std::ssize(layout.names) && !layout.names[column].empty();
  return concat("column ", column + 1, named ? concat(" (", quote(layout.names[column]), ')') : "");
}

}  // namespace ksubset::io
