#include "io/fields.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "io/limits.hpp"

namespace ksubset::io {
namespace {

std::optional<double> parse_plain(const char* begin, const char* end) {
  double value = 0;
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  // from_chars leaves 1e-999 and 1e999 unconverted. The program never leaves the "C" locale.
  if (error != std::errc()) return std::strtod(std::string(begin, end).c_str(), nullptr);
  return value;
}

}  // namespace

std::string_view FieldCursor::next() {
  const auto delimits = [this](char c) {
    return c == delimiter_ || (delimiter_ == ' ' && c == '\t');
  };
  const char* start = next_;
  while (start != end_ && is_space(*start) && (delimiter_ == ' ' || *start != delimiter_)) ++start;
  const char* stop = start;
  while (stop != end_ && *stop == '"') {  // A doubled mark closes and opens again.
    stop = std::find(stop + 1, end_, '"');
    if (stop != end_) ++stop;
  }
  stop = std::find_if(stop, end_, delimits);
  move_past(stop);
  return trim({start, stop});
}

std::vector<std::string_view> split(std::string_view file, const Record& record, char delimiter) {
  std::vector<std::string_view> fields;
  for (FieldCursor cursor(record.text, delimiter); !cursor.done();) {
    if (std::ssize(fields) == kMaxTextColumns) {
      fail(at_line(file, record.line), "has more fields than the limit of ", kMaxTextColumns);
    }
    fields.push_back(cursor.next());
  }
  return fields;
}

std::string_view unwrap(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return field;
  return trim(field.substr(1, field.size() - 2));
}

std::string field_text(std::string_view field) {
  const std::string_view inside = unwrap(field);
  if (inside.size() == field.size()) return to_utf8(field);
  std::string text;
  for (std::size_t i = 0; i < inside.size(); ++i) {
    text += inside[i];
    if (inside.substr(i, 2) == "\"\"") ++i;
  }
  return to_utf8(text);
}

std::optional<double> parse_number(std::string_view field, bool decimal_comma) {
  constexpr std::string_view kMinusSign = "\u2212";
  std::string_view text = unwrap(field);
  const bool negative = text.starts_with(kMinusSign);
  if (negative || text.starts_with('+')) {
    text.remove_prefix(negative ? kMinusSign.size() : 1);
    if (text.starts_with('-')) return std::nullopt;
  }
  std::optional<double> value;
  if (decimal_comma) {
    std::array<char, 128> copy;
    if (text.size() > copy.size() || text.ends_with(',')) return std::nullopt;
    // The two marks change places, so that a point fails to parse.
    char* end = std::transform(text.begin(), text.end(), copy.data(), [](char c) {
      return c == ',' ? '.' : c == '.' ? ',' : c;
    });
    value = parse_plain(copy.data(), end);
  } else {
    value = parse_plain(text.data(), text.data() + text.size());
  }
  if (value && negative) return -*value;
  return value;
}

bool is_formatted_number(std::string_view field) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr auto kSigns = std::to_array<std::string_view>(
      {"$", "%", "\u20ac", "\u00a3", "\u00a5", "\u00a2", "\u20b9", "\u20a9", "\u20bd", "\u20ba",
       "\u20aa", "\u20b1", "\u20ab", "\u0e3f", "\u2030", "\uff05", "\uffe5", "\u5143", "\u5186"});
  constexpr auto kCodes = std::to_array<std::string_view>(
      {"usd", "eur", "gbp", "chf", "jpy", "cny", "inr", "cad", "aud", "sek", "nok", "dkk", "pln",
       "fr", "kr", "rs", "z\u0142", "k\u010d"});
  std::string text = fold(field_text(field));
  for (const std::string_view mark : {"\u00a0", "\u202f", "\u2019"}) {
    for (std::size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + 1)) {
      text.replace(at, mark.size(), " ");
    }
  }
  const std::size_t first = text.find_first_of(kDigits);
  if (first == std::string::npos || is_number(field)) return false;
  const std::string number = text.substr(first, text.find_last_of(kDigits) + 1 - first);
  if (number.find_first_not_of("0123456789.,' ") != std::string::npos) return false;

  std::string unit = text.erase(first, number.size());
  std::erase_if(
      unit, [](char c) { return std::string_view(" .+-()").find(c) != std::string_view::npos; });
  if (unit.empty()) {
    const std::size_t mark = number.find_first_not_of(kDigits);
    return mark <= 3 && number[0] != '0' &&
           std::min(number.find_first_not_of(kDigits, mark + 1), number.size()) == mark + 4;
  }
  // A sign may have a few letters beside it, as in "US$5" and "$5bn".
  const auto is_unit = [&](std::string_view sign) {
    return unit.size() <= sign.size() + 3 && unit.find(sign) != std::string::npos;
  };
  return std::any_of(kSigns.begin(), kSigns.end(), is_unit) ||
         std::find(kCodes.begin(), kCodes.end(), unit) != kCodes.end();
}

std::optional<Index> parse_integer(std::string_view field) {
  const std::string_view text = unwrap(field);
  Index value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

bool is_missing(std::string_view field) {
  constexpr std::array<std::string_view, 14> kSpellings = {
      "na", "n/a",  "<na>",    "null",    "none",  "missing", "-",
      "?",  "#n/a", "#div/0!", "#value!", "#num!", "#ref!",   "#name?"};
  return std::find(kSpellings.begin(), kSpellings.end(), fold(unwrap(field))) != kSpellings.end();
}

char detect_delimiter(std::span<const Record> sample) {
  // Bytes are counted, not numbers: commas cut "1,5;2,5" into as many numbers as semicolons do.
  constexpr Index kFieldsLookedAt = 256;
  char best = kNoDelimiter;
  Index most_bytes = 0;
  char even = kNoDelimiter;
  for (const char delimiter : {'\t', ';', '|', ',', ' '}) {
    Index number_bytes = 0;
    std::vector<Index> widths;
    for (const Record& record : sample) {
      Index width = 0;
      Index bytes = 0;
      for (FieldCursor cursor(record.text, delimiter); !cursor.done() && width < kFieldsLookedAt;
           ++width) {
        const std::string_view field = cursor.next();
        if (is_number(field)) bytes += std::ssize(field);
      }
      if (width > 1) number_bytes += bytes;
      widths.push_back(width);
    }
    // Beside semicolons commas are mostly in numbers, and spaces are mostly in text ("image
    // 1,cat").
    const Index to_beat = best == ';' && even == ';' ? 2 * most_bytes : most_bytes;
    if (number_bytes > to_beat && (delimiter != ' ' || even == kNoDelimiter)) {
      most_bytes = number_bytes;
      best = delimiter;
    }
    const bool is_even =
        widths.back() > 1 &&
        2 * std::count(widths.begin(), widths.end(), widths.back()) > std::ssize(widths);
    if (is_even && even == kNoDelimiter && delimiter != ' ') even = delimiter;
  }
  return best != kNoDelimiter ? best : even;
}

Index find_column(std::string_view where, std::span<const std::string> names, Index columns,
                  const std::string& name) {
  const std::string wanted = to_utf8(trim(name));
  const std::string folded = fold(wanted);
  for (const bool exactly : {true, false}) {
    const auto matches = [&](const std::string& candidate) {
      return exactly ? candidate == wanted : fold(candidate) == folded;
    };
    const auto first = std::find_if(names.begin(), names.end(), matches);
    if (first == names.end()) continue;
    if (std::any_of(first + 1, names.end(), matches)) {
      fail(where, "has several columns named ", quote(name), "; give a position, from 1");
    }
    return first - names.begin();
  }
  const Index position = parse_integer(wanted).value_or(0);
  if (position >= 1 && position <= columns) return position - 1;
  if (names.empty()) {
    fail(where, "has no header, so no column ", quote(name), "; give a position from 1 to ",
         columns);
  }
  fail(where, "has no column ", quote(name), "; it has ", quote_list(names));
}

}  // namespace ksubset::io
