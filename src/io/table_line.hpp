#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "io/fields.hpp"

// What the fields of a line look like, before anything is known of its table.

namespace ksubset::io::detection {

enum class Kind : std::uint8_t { empty, integer, fraction, missing, text };

inline Kind kind_of(std::string_view field) {
  if (unwrap(field).empty()) return Kind::empty;
  if (parse_integer(field)) return Kind::integer;
  if (is_number(field)) return Kind::fraction;
  return is_missing(field) ? Kind::missing : Kind::text;
}

/// With either decimal mark.
inline std::optional<double> finite_number(std::string_view field) {
  std::optional<double> value = parse_number(field, false);
  if (!value) value = parse_number(field, true);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

/// However it is written: 3, 3.0 or 3.000e+00.
inline std::optional<double> whole_number(std::string_view field) {
  const std::optional<double> value = finite_number(field);
  return value && *value == std::trunc(*value) ? value : std::nullopt;
}

/// Unlike Kind::fraction, which goes by how a number is written, this excludes 3.0 and -inf.
inline bool has_fractional_part(std::string_view field) {
  const std::optional<double> value = finite_number(field);
  return value && *value != std::trunc(*value);
}

/// Whether text has digits that are not part of a word: "$5" and "about 5", but not "P75".
inline bool holds_bare_digits(std::string_view text) {
  constexpr std::string_view kFullWidth = "\xef\xbc";  // starts the digits of East Asian keyboards
  const std::size_t digit = text.find_first_of("0123456789");
  if (digit == std::string_view::npos) return unwrap(text).starts_with(kFullWidth);
  return digit == 0 ||
         (std::isalpha(static_cast<unsigned char>(text[digit - 1])) == 0 && text[digit - 1] != '_');
}

inline bool all_distinct(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

/// Whether values run 0, 1, 2... or 1, 2, 3...
inline bool counts_up(std::span<const double> values) {
  const auto skips = [](double a, double b) { return b != a + 1; };
  return !values.empty() && (values[0] == 0 || values[0] == 1) &&
         std::adjacent_find(values.begin(), values.end(), skips) == values.end();
}

/// Names of columns that stand beside scores. As classes have such names too ("id" is Indonesian),
/// they count only above whole numbers.
inline bool is_bookkeeping_name(std::string_view name) {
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

}  // namespace ksubset::io::detection
