#include "io/fields.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "io/unicode.hpp"

namespace ksubset::io {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_short_decimal(std::string_view field, char mark, double& value) {
  const char* end = field.data() + field.size();
  return !field.empty() && parse_short_decimal(end - field.size(), end, mark, value) == end;
}

/// One number, with signs, a currency or a short unit around it. "A1", "3rd" and dates are names.
bool is_dressed_number(std::string_view text) {
  const std::size_t first = text.find_first_of(kDigits);
  if (first == std::string_view::npos) return false;
  const std::string_view before = trim(text.substr(0, first));
  const std::string_view number = text.substr(first, text.find_last_of(kDigits) + 1 - first);
  const std::string_view after = text.substr(first + number.size());
  const auto groups = [&](char mark) { return groups_thousands(number, mark); };
  if (!parse_number(number) &&
      (count_letters(number) > 0 || !std::ranges::any_of(",.' ", groups))) {
    return number.find("’") != std::string_view::npos && count_letters(text) == 0;
  }
  if (before.ends_with('$') ||
      is_one_of(before, "usd eur gbp chf jpy fr. tensor( np.float32( np.float64("))
    return true;
  const bool unit =
      is_one_of(trim(after), "k m bn g kg mm cm km million billion") ||
      (count_letters(after) <= 3 && (after.starts_with(' ') || !parse_integer(number)));
  return count_letters(before) == 0 && before != "#" && after != ":" &&
         (unit || count_letters(after) == 0);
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

Kind kind_of(std::string_view field) {
  if (unwrap(field).empty()) return kEmpty;
  // Whole lines come here when a wrong delimiter is tried, and are not worth parsing or folding.
  if (field.size() > 1024) return kWord;
  if (const std::optional<double> value = parse_number(field)) {
    if (!std::isfinite(*value)) return kNotFinite;
    if (*value != std::trunc(*value)) return kFraction;
    return field.find_first_of(".,eE") == std::string_view::npos ? kInteger : kWhole;
  }
  if (field.size() > 48) return kWord;
  const std::string text = fold_name(decode(unwrap(field)));
  const bool error_code = text.starts_with("##") ||
                          (text.starts_with('#') && (text.ends_with('!') || text.ends_with('?')));
  if (error_code ||
      is_one_of(
          text,
          "na n/a n.a. n.d. <na> #n/a null none missing unknown tbd .. ... : * - -- ? – — ∞ -∞ −∞"))
    return kMissing;
  return is_dressed_number(text) ? kDressed : kWord;
}

std::string_view unwrap(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return field;
  return trim(field.substr(1, field.size() - 2));
}

std::string cell_bytes(const Cell& cell) {
  if (const auto* number = std::get_if<double>(&cell.value)) {
    const bool whole = std::abs(*number) < 0x1p63 && *number == std::trunc(*number);
    return whole ? std::to_string(static_cast<Index>(*number)) : shortest(*number);
  }
  if (const auto* number = std::get_if<Index>(&cell.value)) return std::to_string(*number);
  if (const auto* number = std::get_if<std::uint64_t>(&cell.value)) return std::to_string(*number);
  const auto field = std::get<std::string_view>(cell.value);
  std::string text(unwrap(field));
  if (text.size() == field.size()) return text;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); i += text[i] == '"' && text[i + 1] == '"' ? 2 : 1) {
    text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::string id_key(const Cell& cell) {
  std::string text = cell_bytes(cell);
  const std::size_t end =
      std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; }) - text.begin();
  if (end == text.size() && !text.starts_with('0')) return text;
  const std::string_view rest = std::string_view(text).substr(end);
  if (end > 0 && (rest.empty() || rest == ".0" || rest == ",0")) {
    const std::size_t zeros = std::min(text.find_first_not_of('0'), end - 1);
    return text.substr(zeros, end - zeros);
  }
  const auto value = rest.find('.') == std::string::npos ? std::nullopt : parse_number(text, false);
  const bool exact = value && std::abs(*value) < 0x1p53 && *value == std::trunc(*value);
  return exact ? cell_bytes({*value}) : decode(text);
}

std::optional<double> parse_number(std::string_view field, bool decimal_comma) {
  constexpr std::string_view kMinusSign = "\u2212";
  double value = 0;
  if (is_short_decimal(field, decimal_comma ? ',' : '.', value)) return value;
  std::string text(unwrap(field));
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  if (decimal_comma) {
    if (text.ends_with(',') || text.find('.') != std::string::npos) return std::nullopt;
    std::ranges::replace(text, ',', '.');
  }
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (stop != text.data() + text.size() || error == std::errc::invalid_argument)
    return std::nullopt;
  // from_chars leaves 1e-999 and 1e999 unconverted. The program never leaves the "C" locale.
  return error == std::errc() ? value : std::strtod(text.c_str(), nullptr);
}

std::optional<double> parse_number(std::string_view field) {
  if (double value = 0; is_short_decimal(field, '.', value)) return value;
  return parse_number(field, field.find(',') != std::string_view::npos);
}

std::optional<Index> parse_integer(std::string_view field) {
  const std::string_view text = unwrap(field);
  Index value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

bool groups_thousands(std::string_view text, char mark) {
  text.remove_prefix(std::min(text.find_first_of(kDigits), text.size()));
  std::size_t end = text.find_first_not_of(kDigits);
  if (end > 3 || text[0] == '0' || text[end] != mark) return false;
  for (; end < text.size() && text[end] == mark; end += 4) {
    if (std::min(text.find_first_not_of(kDigits, end + 1), text.size()) != end + 4) return false;
  }
  return end == text.size() || (text[end] != 'e' && text[end] != 'E');
}

bool is_one_of(std::string_view word, std::string_view list) {
  if (word.empty() || word.find(' ') != std::string_view::npos) return false;
  for (std::size_t at = list.find(word); at < list.size(); at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

std::string snake_case(std::string_view name) {
  std::string words;
  for (unsigned char last = 0; const unsigned char c : name) {
    if (std::islower(std::exchange(last, c)) != 0 && std::isupper(c) != 0) words += '_';
    words += c < 0x80 && c != '#' && std::isalnum(c) == 0 ? '_' : static_cast<char>(c);
  }
  return fold(words);
}

std::string find_word(std::string_view name, std::string_view list) {
  const std::string words = snake_case(name);
  for (FieldCursor cursor(words, '_'); !cursor.done();) {
    if (const std::string_view word = cursor.next(); is_one_of(word, list))
      return std::string(word);
  }
  return "";
}

bool is_id_name(std::string_view name) {
  const std::string words = snake_case(name);
  if (is_one_of(words.substr(0, words.find('_')), "class label pred target")) return false;
  return is_one_of(words.substr(words.rfind('_') + 1), "id ids idx index uid") ||
         is_one_of(words, "# no_ nr row row_num sample image rowid imageid sampleid passengerid");
}

Claim claim_of(std::string_view field) {
  std::string_view cell = unwrap(field);
  if (cell.ends_with(':')) cell.remove_suffix(1);
  if (cell.ends_with(" total") || cell.ends_with(" Total") || cell.ends_with(" TOTAL"))
    return kSure;
  // Every text cell comes here, and nearly all are settled by their first two letters.
  const int pair = cell.size() < 3 ? 0 : (cell[0] | 32) << 8 | (cell[1] | 32);
  const auto starts = [pair](const char* word) { return pair == (word[0] << 8 | word[1]); };
  if (std::ranges::none_of(std::array{"to", "su", "al", "me", "av", "ge", "ov"}, starts))
    return kNoClaim;
  const std::string first = fold(cell.substr(0, cell.find(' ')));
  if (is_one_of(first, "subtotal sub-total") ||
      is_one_of(cell, "Total TOTAL Totals TOTALS Sum Totale Totaal Summe Gesamt"))
    return kSure;
  if (is_one_of(fold(cell), "mean average avg")) return kMayBeMean;
  return is_one_of(first, "total totals sum all overall") ? kMayBeSum : kNoClaim;
}

Index find_column(std::string_view where, std::span<const std::string> names,
                  const std::string& name) {
  const std::string wanted = decode(trim(name));
  const bool exactly = std::ranges::count(names, wanted) > 0;
  const auto matches = [&](const std::string& other) {
    return exactly ? other == wanted : fold_name(other) == fold_name(wanted);
  };
  const Index found = std::ranges::count_if(names, matches);
  if (found == 1) return std::ranges::find_if(names, matches) - names.begin();
  if (found > 1)
    fail(where, "has several columns named ", quote(name), "; give a position, from 1");
  const Index position = parse_integer(wanted).value_or(0);
  if (position >= 1 && position <= std::ssize(names)) return position - 1;
  if (std::ranges::all_of(names, &std::string::empty)) {
    fail(where, "has no header, so no column ", quote(name), "; give a position from 1 to ",
         names.size());
  }
  fail(where, "has no column ", quote(name), "; it has ", quote_list(names));
}

}  // namespace ksubset::io
