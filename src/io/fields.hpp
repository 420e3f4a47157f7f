#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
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

/// Reads [-]digits[mark digits] of at most 15 digits and no exponent, and returns its end; for
/// anything else, nullptr. The digits and the power of ten are then both exact in double, so their
/// quotient is what from_chars gives, at less cost.
inline const char* parse_short_decimal(const char* next, const char* end, char mark,
                                       double& value) {
  static constexpr std::array<double, 16> kPowers = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  if (next == end) return nullptr;
  // Signs are random, so they take no branch.
  const std::uint64_t negative = *next == '-' ? 1 : 0;
  next += negative;
  std::uint64_t digits = 0;
  const auto take_digits = [&] {
    const char* first = next;
    for (; next != end && *next >= '0' && *next <= '9'; ++next)
      digits = 10 * digits + (*next - '0');
    return next - first;
  };
  const Index whole = take_digits();
  Index decimals = 0;
  if (next != end && *next == mark) {
    ++next;
    decimals = take_digits();
    if (decimals == 0) return nullptr;
  }
  if (whole == 0 || whole + decimals > 15 || (next != end && (*next | 0x20) == 'e')) return nullptr;
  const double size = static_cast<double>(static_cast<Index>(digits)) / kPowers[decimals];
  value = std::bit_cast<double>(std::bit_cast<std::uint64_t>(size) | negative << 63);
  return next;
}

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

  /// Takes the next field if it is a bare number, as nearly all are: that finds its end and its
  /// value in one pass. Otherwise returns false and stays put.
  bool next_plain_number(double& value, bool decimal_comma) {
    if (decimal_comma && delimiter_ == ',') return false;
    const char* start = next_;
    while (start != end_ && *start == ' ') ++start;
    const char* stop = parse_short_decimal(start, end_, decimal_comma ? ',' : '.', value);
    if (stop == nullptr && !decimal_comma) {
      const std::from_chars_result result = std::from_chars(start, end_, value);
      if (result.ec == std::errc()) stop = result.ptr;
    }
    if (stop == nullptr || (stop != end_ && *stop != delimiter_)) return false;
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

/// Whether a field is a number as spreadsheets show it: "$5", "5 EUR", "2.5%" or "1,234,567".
bool is_formatted_number(std::string_view field);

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
