#pragma once

#include <cmath>
#include <set>

#include "io/fields.hpp"
#include "io/limits.hpp"
#include "io/records.hpp"
#include "io/unicode.hpp"

namespace ksubset::io {

/// A record cut into fields. From `width` on, all are empty. A comment has only words.
struct Line : Record {
  Line(const Record& record, char delimiter, const ReadOptions& options) : Record(record) {
    FieldCursor cursor(text.substr(has_comment_mark() ? 2 : 0), delimiter);
    while (!cursor.done() && size() <= kMaxTextColumns) {
      Kind kind = kind_of(fields.emplace_back(cursor.next()));
      if (kind > kNumber && options.is_class(fields.back())) kind = kClassName;
      kinds.push_back(kind != kEmpty && has_comment_mark() ? kWord : kind);
      if (kind != kEmpty) width = size();
      fractions += kind == kFraction ? 1 : 0;
    }
  }

  std::vector<std::string_view> fields;
  std::vector<Kind> kinds;
  Index width = 0, fractions = 0;
  bool is_prose = has(' ') && !has('"') && (has(", ") || has(": ")) && !has("Unnamed: ");

  [[nodiscard]] bool has(auto part) const { return text.find(part) < text.size(); }
  [[nodiscard]] Index size() const { return std::ssize(fields); }
  [[nodiscard]] std::string_view field(Index i) const { return i < size() ? fields[i] : ""; }
  [[nodiscard]] std::string name(Index i) const { return decode(cell_bytes({fields[i]})); }
  [[nodiscard]] double number(Index i) const { return parse_number(field(i)).value_or(NAN); }
  [[nodiscard]] bool is(Index i, int set) const { return (i < size() ? kinds[i] : kEmpty) & set; }
  [[nodiscard]] bool has_points() const { return count(kWhole | kFraction) > 0; }
  [[nodiscard]] Index count(int set) const {
    return std::ranges::count_if(kinds, [set](Kind kind) { return (kind & set) != 0; });
  }
};

/// Finds a table's delimiter, header and first rows: rules 1 and 2 of docs/cli.md.
class TableLayout : public MatrixReader {
 public:
  TableLayout(Input input, const ReadOptions& how) : options(how), records(std::move(input), how) {
    const std::string marks = how.delimiter == '\0' ? "\t;|, \n" : concat(how.delimiter);
    for (Index best = -1; const char mark : marks) {
      const auto has_mark = [mark](auto& line) { return line.text.find(mark) < line.text.size(); };
      if (mark != marks.back() && std::ranges::none_of(sample, has_mark)) continue;
      std::vector<Line> lines;
      for (const Record& record : sample) lines.emplace_back(record, mark, options);
      if (const Index fit = fit_of(lines, mark); fit > best)
        std::tie(best, delimiter, rows) = std::tuple(fit, mark, std::move(lines));
    }
    name_columns(take_head());
  }

  const ReadOptions options;
  const bool for_list = options.purpose == Purpose::list;
  const bool for_labels = options.purpose == Purpose::labels;
  const bool for_matrix = !for_list && !for_labels;
  RecordReader records;
  const std::string file = records.input().name();
  /// The first records, and those of them that are rows. Their text lasts until more are read.
  const std::span<const Record> sample = records.sample();
  std::vector<Line> rows;
  char delimiter = kNoDelimiter;
  bool has_header = false;
  /// The file, and the line that sets the number of fields.
  std::string where;
  /// One a column. All are empty if there is no header.
  std::vector<std::string> names;

  [[nodiscard]] Index width() const { return std::ssize(names); }
  [[nodiscard]] Index height() const { return std::ssize(rows); }
  [[nodiscard]] bool all_rows(auto holds) const { return std::ranges::all_of(rows, holds); }
  [[nodiscard]] Index count(Index column, int set) const {
    return std::ranges::count_if(rows, [&](const Line& row) { return row.is(column, set); });
  }
  /// Whether the first fields run 0, 1, 2... or 1, 2, 3... from row `i` down.
  [[nodiscard]] bool counts_up(Index i = 0) const {
    for (double next = rows[i].number(0) == 0 ? 0 : 1; i < height(); ++i)
      if (!rows[i].has_comment_mark() && rows[i].number(0) != next++) return false;
    return true;
  }

 private:
  /// 2 for each line that `mark` cuts into values, and into as many fields as the line above.
  /// Failing any, 1 if it shows a value at all.
  [[nodiscard]] Index fit_of(std::span<const Line> lines, char mark) const {
    const auto is_torn = [](auto field) { return field.starts_with('"') != field.ends_with('"'); };
    Index fit = 0;
    for (Index above = options.decimal_comma == Choice::yes ? 1 : 0; const Line& line : lines) {
      // Only in a list may "1,5" be one number, and no other line with a comma is one field.
      const bool comma = mark == kNoDelimiter && line.has(",");
      const int alone = comma && !for_list ? kClassName : kPlain;
      const bool cut = line.has(mark) && std::ranges::none_of(line.fields, is_torn);
      const bool holds = mark == kNoDelimiter ? line.is(0, alone) : cut && line.count(kValue) > 0;
      if (holds) fit = std::max<Index>(fit, 1) + (line.size() == above ? 2 : 0);
      above = comma && !holds ? 0 : line.size();
    }
    return fit;
  }

  /// Leaves only the rows, and returns the header or else the first of them.
  Line take_head() {
    const auto values = [](const Line& line) { return std::pair(line.count(kData), line.width); };
    model_ = *std::ranges::max_element(rows.rbegin(), rows.rend(), {}, values);
    // Under a header, a line of words is a damaged row, unless it has more names or stands apart.
    Index top = 0, first = 0, most = 0;
    for (; model_.count(kData) > 0 && !is_row(first); ++first) {
      const Index count = count_names(first);
      const bool odd = above(first, kWord) > 0 || rows[first].size() < model_.width;
      if (most == 0 && ((odd && above(first, kValue) == 0) || is_apart(first + 1))) top = first + 1;
      if (count <= (is_apart(first) || rows[top].has_comment_mark() ? 0 : most)) continue;
      std::tie(top, most, has_header) = std::tuple(first, count, true);
    }
    if (!has_header && above(top, kValue) > 0) first = top;
    const auto [heads, doubt] = most < kMaxTextColumns ? judge(first) : std::pair(false, false);
    if (doubt && options.header == Choice::detect) {
      const auto cure =
          has_header ? "header yes, and if a header --skip-lines" : "header yes or no";
      header_doubt = concat(at_line(file, rows[first].line), ": ", quote(rows[first].text),
                            " may be a header or a row; give ", options.flag(cure));
    }
    const bool take = heads || (!has_header && options.header == Choice::yes);
    if (take) top = first;
    has_header = (has_header || take) && options.header != Choice::no;
    Line head = rows[top];
    // Under several levels of names, pandas gives its index's name a line of its own.
    const bool levels = has_header && top > 0 && top + 2 < height() && rows[top - 1].is(0, kEmpty);
    if (levels && head.width > 1 && rows[top + 1].width == 1 && rows[top + 1].is(0, kWord)) ++top;
    rows.erase(rows.begin(), rows.begin() + top + Index{has_header});
    if (std::ranges::all_of(rows, &Line::has_comment_mark))
      fail(file, has_header ? "has a header, but no rows" : "has no rows");
    rows[0].follows_blank &= has_header && !head.is_prose;
    records.start_at(rows[0]);
    std::erase_if(rows, std::mem_fn(&Line::has_comment_mark));
    return head;
  }

  /// How many of the model's values have a field of these kinds above them in this row.
  [[nodiscard]] Index above(Index row, int set) const {
    Index count = 0;
    for (Index i = 0; i < model_.width; ++i) count += model_.is(i, kData) && rows[row].is(i, set);
    return count;
  }

  /// Whether it has values where the model does, and is filled as a title is not.
  [[nodiscard]] bool is_row(Index i) const {
    const Index values = above(i, above(i, kWord) > 0 ? kPlain : kValue);
    return 2 * values > (rows[i].width < model_.width ? model_.count(kData) : 0);
  }

  /// Whether it follows a blank line or a title, or lacks a first name as pandas' header does.
  [[nodiscard]] bool is_apart(Index i) const {
    const bool prose = i > 0 && rows[i - 1].is_prose && !model_.is_prose;
    return (rows[i].follows_blank && !rows.back().follows_blank) ||
           (prose && (model_.size() == 1 || rows[i - 1].size() != model_.size())) ||
           (rows[i].is(0, kEmpty) && !model_.is(0, kEmpty));
  }

  /// Whether it has the name of a column that the options give or expect. 2 is a position.
  [[nodiscard]] bool names_a_column(const Line& line) const {
    std::array asked{fold_name(decode(options.column)), fold_name(decode(options.side_column))};
    for (Index i = 0; i < line.width; ++i) {
      const std::string text = line.is(i, kFraction) ? "" : line.name(i), name = fold_name(text);
      if (name.empty() || parse_integer(name).value_or(INT64_MAX) <= model_.size()) continue;
      if (name == asked[0] || name == asked[1]) return true;
      const bool usual = is_one_of(name, options.usual_names()) || is_id_name(text);
      if (usual && line.is(i, kWord) && model_.is(i, kData)) return true;
    }
    return false;
  }

  /// How well a line would do as the header, from 0. That of numpy.savetxt is a comment.
  [[nodiscard]] Index count_names(Index i) const {
    const Line& line = rows[i];
    const bool touches = !rows[i + 1].follows_blank;
    if (line.has_comment_mark() && (!touches || line.size() != model_.size())) return 0;
    const bool gaps = line.count(kWord) < 2 && above(i, kEmpty) > Index{line.is(0, kEmpty)};
    bool fits = line.size() >= model_.width && above(i, kWord) > 0 && !gaps;
    // R leaves out the name of its row names.
    if (line.size() < model_.size() && line.width + 1 == model_.width &&
        options.header != Choice::no) {
      fits = (line.text.starts_with('"') && model_.text.starts_with('"')) || names_a_column(line) ||
             (touches && line.width > 1 && model_.is(0, kWord)) || counts_up(i + 1);
    }
    if (fits && names_a_column(line)) return kMaxTextColumns + i;
    if (!fits || above(i, kNumber) > 0) return 0;
    if (line.width > model_.size()) return Index{delimiter != ' ' && !line.is_prose};
    return 2 + std::ranges::count_if(line.fields, count_letters) + line.width - line.count(~kEmpty);
  }

  /// Whether the first line with values is likelier a header, and whether that is in doubt.
  [[nodiscard]] std::pair<bool, bool> judge(Index row) const {
    const Line& line = rows[row];
    // Where no line has a value, a header makes for the better error.
    if (model_.count(kData) == 0) return {height() > 1 || !for_labels, false};
    if (row + 1 == height()) return {};
    if (names_a_column(line)) return {true, false};
    const bool free = !has_header || is_apart(row);
    if (free && line.count(kNumber) == 0 && above(row, kDressed) > 1 && !model_.count(kDressed))
      return {true, !line.text.ends_with('%')};
    // Numbers that name columns are whole, different and not negative.
    std::set<double> ids;
    bool from_zero = !line.has_points();
    for (Index i = 0; i < line.width; ++i) {
      if (!line.is(i, kNumber)) continue;
      from_zero &= line.number(i) == static_cast<double>(ids.size());
      if (!line.is(i, kInteger | kWhole) || !ids.insert(line.number(i)).second) return {};
    }
    if (ids.empty() || *ids.begin() < 0) return {};
    const auto is_year = [](double value) { return std::abs(value - 2000) <= 100; };
    const bool years = std::ranges::all_of(ids, is_year) && !is_year(model_.number(0));
    if (!free) return {false, years && rows[row - 1].is_prose};
    const bool several = ids.size() > 1, alike = above(row, kNumber) == model_.count(kNumber);
    const bool corner = line.is(0, kEmpty) && !model_.is(0, kEmpty), words = above(row, kWord) > 0;
    if ((corner && words) || (from_zero && (corner || words))) return {true, false};
    if (corner && several) return {true, for_list};
    if (several && alike && row + 2 < height() && counts_up(row)) return {};
    const bool lighter = several && !line.has_points() && rows[row + 1].has_points();
    if (from_zero && (lighter || !alike)) return {true, for_list && line.count(kWord) > 0};
    if (lighter && for_matrix && options.side_column.empty()) return {true, true};
    return {false, from_zero || years || words || above(row, kEmpty) > 0};
  }

  /// Refuses a header that may be shifted, and commas that may be parts of numbers.
  void name_columns(const Line& head) {
    where = at_line(file, head.line);
    const Index filled = std::ranges::max_element(rows, {}, &Line::width)->width;
    const bool is_short = has_header && head.width + 1 == filled && !head.is(0, kEmpty);
    const Index shift = Index{is_short && head.size() < rows[0].size()};
    names.resize(shift + std::clamp(filled - shift, head.width, head.size()));
    for (Index i = 0; has_header && i < head.width; ++i) names[i + shift] = head.name(i);
    // The column with no name may be R's first, the last, or the rest of a number such as 1,200.
    const bool like_r = delimiter != ',' || rows[0].text[0] == '"' || (height() > 4 && counts_up());
    const bool unsure = shift ? for_list && !like_r : count(head.width, kData) == height();
    if (is_short && unsure && options.header != Choice::yes)
      fail(where, "has a name too few, or a number below has a comma; name every column, or give ",
           options.flag("header yes to leave the "), shift ? "first" : "last", " unnamed");
    // "1,5" and "2,25" may be numbers, or rows with their numbers before them.
    const bool told = options.delimiter != '\0' || options.decimal_comma != Choice::detect;
    const bool shown = width() > 1 && (has_header || height() >= 10 || !options.column.empty());
    if (!for_list || told || shown || height() < 2) return;
    for (Index next = rows[0].text[0] == '0' ? 0 : 1; const Line& row : rows)
      if (!row.text.starts_with(concat(next++, ',')) || !parse_number(row.text)) return;
    fail(where, "\"1,5\" may be one number or two; give --decimal comma or --delimiter comma");
  }

  /// The last line with the most values, which shows what the columns hold.
  Line model_{{}, delimiter, options};
};

}  // namespace ksubset::io
