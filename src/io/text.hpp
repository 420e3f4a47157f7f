#pragma once

#include <span>
#include <string>
#include <string_view>

// Text that comes from users: class names, column names, paths.
namespace ksubset::io {

/// NUL counts, since fixed-width exports pad with it.
inline bool is_space(char c) { return c == ' ' || c == '\t' || c == '\0'; }

inline std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

void append_utf8(std::string& text, char32_t code);

/// `text` itself if it is UTF-8. Otherwise it is taken for Windows-1252, as Excel saves it.
std::string to_utf8(std::string_view text);

/// A key under which spellings of one name meet: letter case is dropped, and the accented letters
/// of Latin-1 are split into letter and accent, as macOS stores them. `text` is UTF-8.
std::string fold(std::string_view text);

/// Whether `path` ends in `extension`, which is in lower case, in any letter case.
bool has_extension(std::string_view path, std::string_view extension);

/// Safe to send to a terminal: control characters are spelled out.
std::string printable(std::string_view text);

/// For a message: printable, cut short if long, and in quotation marks.
std::string quote(std::string_view text);

/// The first few of `names`, quoted, and how many more there are.
std::string quote_list(std::span<const std::string> names);

/// A field that spreadsheets and CSV readers take as text, never as a formula or as two fields.
std::string csv_text_field(std::string_view text);

/// The fewest digits that read back as `value`; or "nan", "inf", "-inf".
std::string shortest(double value);

/// As `shortest`, with a value that is not finite as a string.
std::string json_number(double value);

/// In quotation marks, and in UTF-8 whatever `text` was.
std::string json_string(std::string_view text);

}  // namespace ksubset::io
