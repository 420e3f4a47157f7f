#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/records.hpp"

// The fields of a record, and the numbers in them.
namespace ksubset::io {

/// As a delimiter: the whole record is one field.
inline constexpr char kNoDelimiter = '\n';

/// Walks over a record's fields. The delimiter ' ' stands for any run of spaces and tabs.
class FieldCursor {
 public:
  FieldCursor(std::string_view record, char delimiter) : delimiter_(delimiter) {
    if (delimiter == ' ') record = trim(record);
    next_ = record.data();
    end_ = next_ + record.size();
  }

  [[nodiscard]] bool done() const { return done_; }

  /// The next field, trimmed, with any quotation marks still on it.
  std::string_view next();

  /// Takes the next field if it is a bare number with a decimal point, as nearly all are: that
  /// finds its end and its value in one pass. Otherwise returns false and stays put.
  bool next_plain_number(double& value) {
    const char* start = next_;
    while (start != end_ && *start == ' ') ++start;
    const auto [stop, error] = std::from_chars(start, end_, value);
    if (error != std::errc() || (stop != end_ && *stop != delimiter_)) return false;
    move_past(stop);
    return true;
  }

 private:
  void move_past(const char* field_end) {
    done_ = field_end == end_;
    next_ = done_ ? end_ : field_end + 1;
  }

  const char* next_;
  const char* end_;
  char delimiter_;
  bool done_ = false;
};

/// All of a record's fields. `file` is for the error if they are too many.
std::vector<std::string_view> split(std::string_view file, const Record& record, char delimiter);

/// A field less its quotation marks and the spaces inside them. Doubled marks stay doubled.
std::string_view unwrap(std::string_view field);

/// A field's contents, in UTF-8.
std::string field_text(std::string_view field);

/// Takes exponents, inf, nan, a plus sign and the typographic minus, but no thousands separators.
std::optional<double> parse_number(std::string_view field, bool decimal_comma);

/// With either decimal mark.
inline bool is_number(std::string_view field) {
  return parse_number(field, false) || parse_number(field, true);
}

/// Digits alone, perhaps after a minus sign.
std::optional<Index> parse_integer(std::string_view field);

/// Whether a field is one of the ways to write a missing number, such as NA or #DIV/0!.
bool is_missing(std::string_view field);

/// The delimiter that makes the most of `sample` into numbers or, failing that, that cuts it into
/// rows of one length. May be kNoDelimiter.
char detect_delimiter(std::span<const Record> sample);

/// The column called `name`, exactly or else when folded, or else at that position from 1. `names`
/// is empty if there is no header.
Index find_column(std::string_view where, std::span<const std::string> names, Index columns,
                  const std::string& name);

}  // namespace ksubset::io
