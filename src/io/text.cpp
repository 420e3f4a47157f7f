#include "io/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "io/error.hpp"

namespace ksubset::io {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";

unsigned byte_at(std::string_view text, std::size_t i) {
  return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
}

bool continues(unsigned byte) { return (byte & 0xc0U) == 0x80U; }

bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const unsigned lead = byte_at(text, i++);
    if (lead < 0x80) continue;
    if (lead < 0xc2 || lead > 0xf4) return false;
    const int more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    char32_t code = lead & (0x3fU >> more);
    for (int j = 0; j < more; ++j, ++i) {
      if (!continues(byte_at(text, i))) return false;
      code = code << 6 | (byte_at(text, i) & 0x3fU);
    }
    const bool overlong = (more == 2 && code < 0x800) || (more == 3 && code < 0x10000);
    if (overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> more | code >> (6 * more));
  for (int j = more - 1; j >= 0; --j) text += static_cast<char>(0x80U | (code >> (6 * j) & 0x3fU));
}

std::string to_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  // Bytes 0x80 to 0x9f. Every other byte is its own code point.
  constexpr std::u16string_view kWindows = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kWindows.size() == 32);
  std::string converted;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const unsigned byte = byte_at(text, i);
    append_utf8(converted, byte >= 0x80 && byte < 0xa0 ? kWindows[byte - 0x80] : byte);
  }
  return converted;
}

std::string fold(std::string_view text) {
  // U+00E0 to U+00FF as a letter and a combining accent, U+0300 plus the offset. '.' has none.
  constexpr std::string_view kLetter = "aaaaaa.ceeeeiiii.nooooo..uuuuy.y";
  constexpr std::array<unsigned char, 32> kAccent = {0, 1, 2, 3, 8, 10, 0, 39, 0, 1, 2,
                                                     8, 0, 1, 2, 8, 0,  3, 0,  1, 2, 3,
                                                     8, 0, 0, 0, 1, 2,  8, 1,  0, 8};
  std::string key;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const unsigned next = byte_at(text, i + 1);
    const unsigned slot = next & 0x1fU;  // Capitals lie 0x20 lower, but U+00DF is not one.
    if (byte_at(text, i) == 0xc3 && continues(next) && next != 0x9f && kLetter[slot] != '.') {
      key += kLetter[slot];
      append_utf8(key, 0x300U + kAccent[slot]);
      ++i;
    } else {
      key += lower(text[i]);
    }
  }
  return key;
}

bool has_extension(std::string_view path, std::string_view extension) {
  return fold(path).ends_with(extension);
}

std::string printable(std::string_view text) {
  const std::string utf8 = to_utf8(text);
  std::string shown;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    unsigned byte = byte_at(utf8, i);
    // Terminals obey U+0080 to U+009F as well.
    const bool high_control = byte == 0xc2 && byte_at(utf8, i + 1) < 0xa0;
    if (high_control) byte = byte_at(utf8, ++i);
    if (high_control || byte < 0x20 || byte == 0x7f) {
      shown += concat("\\x", kHex[byte >> 4], kHex[byte & 15U]);
    } else {
      shown += utf8[i];
    }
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

std::string json_number(double value) {
  return std::isfinite(value) ? shortest(value) : concat('"', shortest(value), '"');
}

std::string json_string(std::string_view text) {
  std::string spelled = "\"";
  for (const char c : to_utf8(text)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20) {
      spelled += concat("\\u00", kHex[byte >> 4], kHex[byte & 15U]);
    } else {
      if (c == '"' || c == '\\') spelled += '\\';
      spelled += c;
    }
  }
  return spelled + '"';
}

}  // namespace ksubset::io
