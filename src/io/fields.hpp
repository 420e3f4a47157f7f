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

#include "io/error.hpp"
#include "io/reader.hpp"
#include "io/text.hpp"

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
    for (; next != end; ++next) {
      const std::uint64_t digit = static_cast<unsigned char>(*next) - std::uint64_t{'0'};
      if (digit > 9) break;
      digits = 10 * digits + digit;
    }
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
  [[gnu::always_inline]] bool next_plain_number(double& value, bool decimal_comma) {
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

/// What a field holds. A set of kinds is their sum.
enum Kind : std::uint16_t {
  kEmpty = 1,
  kInteger = 2,     ///< 3
  kWhole = 4,       ///< 3.0 or 3e0
  kFraction = 8,    ///< 3.5, with either decimal mark
  kNotFinite = 16,  ///< -inf or nan
  kDressed = 32,    ///< a number as spreadsheets show it: $5, 5%, (1.5) or 1,234,567
  kMissing = 64,    ///< NA or #DIV/0!
  kClassName = 128,
  kWord = 256,
  kNumber = kInteger | kWhole | kFraction | kNotFinite,
  kPlain = kNumber | kClassName,
  kData = kPlain | kDressed,
  kValue = kData | kMissing,
};
Kind kind_of(std::string_view field);

/// A field less its quotation marks and the spaces inside them. Doubled marks stay doubled.
std::string_view unwrap(std::string_view field);
/// A field's contents, or an element's digits, as the file has them. `decode` makes that UTF-8.
std::string cell_bytes(const Cell& cell);
/// A text under which spellings of one id meet: 7, "7", 007, 7.0 and 7.0e+00.
std::string id_key(const Cell& cell);

/// Takes exponents, inf, nan, a plus sign and the typographic minus, but no thousands separators.
std::optional<double> parse_number(std::string_view field, bool decimal_comma);
/// With either decimal mark.
std::optional<double> parse_number(std::string_view field);
/// Digits alone, perhaps after a minus sign.
std::optional<Index> parse_integer(std::string_view field);
/// Whether `mark` parts the first number in `text` as it would thousands: "1,234" but not "0,123".
bool groups_thousands(std::string_view text, char mark);

/// Whether `word` is in `list`, which has spaces between its words.
bool is_one_of(std::string_view word, std::string_view list);
/// "sample_id" for "SampleID" or "Sample id".
std::string snake_case(std::string_view name);
/// The first word of `name` that is in `list`, or nothing.
std::string find_word(std::string_view name, std::string_view list);
/// Whether it is a name such as "id", "ImageId" or "sample_idx".
bool is_id_name(std::string_view name);
/// Whether a field calls its row a total. Words that are common in names and vocabularies only may.
enum Claim : std::uint8_t { kNoClaim, kMayBeSum, kMayBeMean, kSure };
Claim claim_of(std::string_view field);

/// The column called `name`, exactly or else when folded, or else at that position from 1.
Index find_column(std::string_view where, std::span<const std::string> names,
                  const std::string& name);

}  // namespace ksubset::io
