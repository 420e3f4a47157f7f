#pragma once

#include "io/table_layout.hpp"

namespace ksubset::io {

/// A layout with a role for each column: rule 3 of docs/cli.md.
class Table : public TableLayout {
 public:
  /// An `answer` has a name such as "label" or "pred". An `unsure` column is named so, or like an
  /// id, but holds what a class might. The fields of a `wanted` one are handed on as text.
  enum Role : std::uint8_t { number, unsure, kept, blank, index, id, answer, other, wanted };
  static bool is_read(Role role) { return role <= kept; }

  Table(Input input, const ReadOptions& given) : TableLayout(std::move(input), given) {
    while (std::ssize(roles) < width()) roles.push_back(role_of(std::ssize(roles)));
    for (const std::string& name : options.keep_columns)
      if (name != "*" && !name.empty()) roles[find(name)] = kept;
    for (const auto& list : {options.skip_columns, options.id_columns, {options.side_column}}) {
      for (const std::string& name : list)
        if (!name.empty() && roles[find(name)] != id) roles[find(name)] = other;
    }
    if (const Index column = for_matrix ? -1 : pick_column(); column >= 0) {
      std::ranges::replace_if(roles, is_read, other);
      roles[column] = number;
    }
    for (Index i = 0; i < width(); ++i)
      if (is_read(roles[i])) columns.push_back(i);
    if (columns.empty()) fail(where, "has no column of numbers");
  }

  std::vector<Role> roles;
  /// Those that are read.
  std::vector<Index> columns;

  [[nodiscard]] Index find(const auto& name) const { return find_column(where, names, name); }
  [[nodiscard]] std::string describe(Index i) const {
    return concat("column ", i + 1, names[i].empty() ? "" : " (" + quote(names[i]) + ')');
  }

 private:
  /// What column `i` is, by its name and contents and the role of the one before it.
  [[nodiscard]] Role role_of(Index i) const {
    const Role before = i == 0 ? index : roles.back();
    if (before == number && rows[0].is(i, kFraction)) return number;
    const std::string words = snake_case(names[i]);
    const bool unnamed = words.empty() || words.starts_with("unnamed__") || names[i] == "...1";
    const bool whole = count(i, kFraction | kNotFinite) == 0;
    if (unnamed && count(i, ~kEmpty) == 0 && (has_header || (i == 0 && height() > 1))) return blank;
    const bool leads = unnamed && has_header && (before == index || (i == 1 && before == blank));
    if (leads && (whole || for_matrix)) return whole ? index : unsure;
    const std::string last = words.substr(words.rfind('_') + 1);
    const bool is_answer = is_one_of(last, "label labels idx id class pred prediction truth") ||
                           is_one_of(words, "target y_true predicted gt argmax fold epoch");
    const bool is_id = is_id_name(words) && (whole || (last == "id" && rows[0].number(i) > 100));
    // A class may have such a name. It is then among whole scores, or 0 beside fractions.
    const bool common = is_one_of(words, "image sample target pred");
    const auto is_score = [&](const Line& row) {
      if (row.fractions == 0) return row.is(i, kNumber) && (common || before == number);
      return row.number(i) == 0 && (common || words == "id") && height() > 1;
    };
    const bool classes = for_matrix || (for_list && height() == 1);
    if ((is_id || is_answer) && classes && words != "label" && all_rows(is_score)) return unsure;
    if (is_id) return id;
    // In a lone row, or with no name above it, text among numbers may be a damaged number.
    const bool strict = before == number && (height() == 1 || (for_matrix && !has_header));
    if (count(i, kWord) > count(i, kData) + 4 * count(i, kFraction)) return strict ? number : other;
    if (is_answer && whole) return answer;
    const bool counts = i == 0 && height() >= (has_header ? 5 : 3) && counts_up();
    if (!counts || rows[0].count(kValue) < 2) return number;
    if (!for_matrix || std::ranges::any_of(rows, &Line::has_points)) return index;
    return height() < 5 ? number : unsure;
  }

  /// The one column of a list or of labels, or -1 if they are the only row.
  [[nodiscard]] Index pick_column() const {
    if (!options.column.empty()) return find(options.column);
    for (FieldCursor usual(options.usual_names(), ' '); !usual.done();) {
      const Index i = std::ranges::find(names, usual.next(), fold) - names.begin();
      if (i < width() && (roles[i] != other || count(i, kWord) > 0)) return i;
    }
    // Labels have the names of classes, or are all that there is beside an index and ids.
    const bool named = std::ranges::any_of(rows, [](auto& row) { return row.count(kClassName); });
    std::vector<Index> likely;
    for (Index i = 0, ids = 0; i < width(); ++i) {
      const auto same = [&](const Line& row) { return row.field(i) == rows[0].field(i); };
      const bool unique = for_labels && std::ranges::count_if(rows, same) == 1;
      const bool key = (roles[i] == id || roles[i] == other) && unique && ++ids == 1;
      const bool free = for_labels ? named || (!key && roles[i] != index) : is_read(roles[i]);
      if (free && count(i, named ? kClassName : for_labels ? ~kEmpty : kData)) likely.push_back(i);
    }
    if (likely.size() == 1) return likely[0];
    if (likely.size() > 1 && height() == 1 && !(for_labels && has_header)) return -1;
    if (for_labels && width() <= 2 && (likely.empty() || counts_up())) return width() - 1;
    fail(where, likely.empty() ? "has no column" : "has several columns",
         for_labels ? " that may hold the labels; pick one with --labels-name"
                    : " of numbers besides ids; pick one with --row or --column",
         has_header ? ": " + quote_list(names) : ", by position",
         for_labels || has_header ? "" : ", or if 1,5 is one number give --decimal comma");
  }
};

}  // namespace ksubset::io
