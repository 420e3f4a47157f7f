#include "io/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <locale>
#include <vector>

#include "io/error.hpp"

namespace ksubset::io {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";

unsigned byte_at(std::string_view text, std::size_t i) {
  return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
}

bool continues(unsigned byte) { return (byte & 0xc0U) == 0x80U; }

/// The character at the start of `text` and its length in bytes, which is 0 if that is not UTF-8.
std::pair<char32_t, std::size_t> first_character(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const std::u8string bytes(text.begin(), text.begin() + std::min<std::size_t>(text.size(), 4));
  std::mbstate_t state{};
  const char8_t* stop = nullptr;
  char32_t code = 0;
  char32_t* filled = nullptr;
  std::use_facet<Decoder>(std::locale::classic())
      .in(state, bytes.data(), bytes.data() + bytes.size(), stop, &code, &code + 1, filled);
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return {code, is_surrogate ? 0 : stop - bytes.data()};
}

Index characters(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string fold(std::string_view text) {
  static const auto& letters = std::use_facet<std::ctype<char>>(std::locale::classic());
  std::string lower(text);
  letters.tolower(lower.data(), lower.data() + lower.size());
  return lower;
}

bool has_extension(std::string_view path, std::string_view extension) {
  return fold(path).ends_with(extension);
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    // Terminals obey U+0080 to U+009F as well.
    if (size == 0 || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
      const unsigned byte = size == 0 ? byte_at(text, 0) : code;
      shown += concat("\\x", kHex[byte >> 4], kHex[byte & 15U]);
    } else {
      shown += text.substr(0, size);
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return shown;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  if (text.size() <= kLongest) return concat('"', printable(text), '"');
  std::size_t cut = kLongest;
  while (cut > kLongest - 3 && continues(byte_at(text, cut))) --cut;
  return concat('"', printable(text.substr(0, cut)), "...\"");
}

std::string quote_list(std::span<const std::string> names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 12);
  std::string list;
  for (std::size_t i = 0; i < shown; ++i) list += concat(i == 0 ? "" : ", ", quote(names[i]));
  if (shown < names.size()) list += concat(" and ", names.size() - shown, " more");
  return list;
}

std::string csv_text_field(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  const bool formula = start != std::string_view::npos &&
                       std::string_view("=+-@").find(text[start]) != std::string_view::npos;
  const bool quoted = text.find_first_of(",;\t\r\n\"") != std::string_view::npos;
  std::string field = concat(quoted ? "\"" : "", formula ? "'" : "");
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  if (quoted) field += '"';
  return field;
}

std::string shortest(double value) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string with_digits(double value, std::chars_format format, int precision) {
  std::array<char, 320> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format, precision).ptr};
}

std::string aligned(std::span<const std::vector<std::string>> rows, std::size_t first_number) {
  // One long name must not widen every line.
  constexpr Index kWidest = 80;
  std::vector<Index> widths(rows[0].size());
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t j = 0; j < row.size(); ++j) {
      widths[j] = std::clamp(characters(row[j]), widths[j], kWidest);
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t j = 0; j < row.size(); ++j) {
      const std::string gap(std::max<Index>(widths[j] - characters(row[j]), 0), ' ');
      text += j < first_number ? row[j] + gap : gap + row[j];
      text += j + 1 < row.size() ? "  " : "\n";
    }
  }
  return text;
}

}  // namespace ksubset::io
