// Which columns are numbers of the matrix.

#include "io/table_detector.hpp"

namespace ksubset::io::detection {

/// Why a column of whole numbers is no class, or nothing if it may be one.
std::string_view Detector::why_not_a_class(Index column, const std::string& name,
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
  const bool stands_out = plain ? column == 0 || around.any_fractions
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

Role Detector::guess_role(Index column, const Surroundings& around, std::string& reason) const {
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
void Detector::note_whole_classes(std::span<const Index> columns) const {
  constexpr std::size_t kMostNamed = 5;
  if (columns.empty()) return;
  std::string list;
  for (const Index column : columns.first(std::min(columns.size(), kMostNamed))) {
    list += concat(list.empty() ? "" : ", ", describe_column(layout_, column));
  }
  if (columns.size() > kMostNamed) list += concat(" and ", columns.size() - kMostNamed, " more");
  options_.notify(
      concat(file_, ": took ", list, columns.size() == 1 ? " for a class" : " for classes",
             ", despite only whole numbers in the first rows; --skip-column leaves a column out"));
}

void Detector::assign_roles() {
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

}  // namespace ksubset::io::detection
