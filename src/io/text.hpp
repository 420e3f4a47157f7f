#pragma once

#include <charconv>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Text that comes from users: class names, column names, paths.
namespace ksubset::io {

/// NUL counts, since fixed-width exports pad with it.
inline bool is_space(char c) { return c == ' ' || c == '\t' || c == '\0'; }

inline std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// In lower case, for words that are known to be ASCII. `fold_name` is for those of any script.
std::string fold(std::string_view text);

/// Whether `path` ends in `extension`, which is in lower case, in any letter case.
bool has_extension(std::string_view path, std::string_view extension);

/// Safe to send to a terminal: control characters and bytes that are not UTF-8 are spelled out.
std::string printable(std::string_view text);

/// For a message: printable, cut short if long, and in quotation marks.
std::string quote(std::string_view text);

/// The first few of `names`, quoted, and how many more there are.
std::string quote_list(std::span<const std::string> names);

/// A field that spreadsheets and CSV readers take as text, never as a formula or as two fields.
std::string csv_text_field(std::string_view text);

/// The fewest digits that read back as `value`; or "nan", "inf", "-inf".
std::string shortest(double value);

std::string with_digits(double value, std::chars_format format, int precision);

/// A table for a terminal. Its columns from `first_number` on are flush right.
std::string aligned(std::span<const std::vector<std::string>> rows, std::size_t first_number);

}  // namespace ksubset::io
