#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <string_view>

// The signs of a row that is the total of a table, and no item.
namespace ksubset::cli {

/// Whether `text` has a word such as "total" or "sum", in any letter case. "Sumatra" has none.
inline bool says_total(std::string_view text) {
  static constexpr auto kWords = std::to_array<std::string_view>(
      {"total", "totals", "subtotal", "subtotals", "sum", "totale", "totaal", "summe", "gesamt"});
  const auto lower = [](char c) { return static_cast<char>(c | 0x20); };
  // All beyond ASCII counts as a letter, but for the bytes of a no-break space.
  const auto in_word = [&](char c) {
    return (lower(c) >= 'a' && lower(c) <= 'z') || (c >= '0' && c <= '9') ||
           (static_cast<unsigned char>(c) >= 0x80 && c != '\xc2' && c != '\xa0');
  };
  while (!text.empty()) {
    const std::string_view word(text.begin(), std::find_if_not(text.begin(), text.end(), in_word));
    const auto is_word = [&](std::string_view known) {
      return std::ranges::equal(word, known, {}, lower);
    };
    if (std::any_of(kWords.begin(), kWords.end(), is_word)) return true;
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return false;
}

/// The value of the last decimal place that any of `values` uses, from 1 down to 1e-9.
inline double last_place(std::span<const double> values) {
  double scale = 1;
  for (const double value : values) {
    while (scale < 1e9 && std::abs(std::remainder(value * scale, 1.0)) > 1e-12 * value * scale) {
      scale *= 10;
    }
  }
  return 1 / scale;
}

/// Whether the last weight is the sum of the others, if each was rounded to be printed. Any few
/// small whole numbers would pass for that, so rounding may explain at most 5%.
inline bool last_is_sum(std::span<const double> weights) {
  if (weights.size() < 2) return false;
  const auto others = weights.first(weights.size() - 1);
  const double sum = std::accumulate(others.begin(), others.end(), 0.0);
  const double gap = std::abs(weights.back() - sum);
  if (!(gap < 0.05 * sum)) return false;
  const double places =
      static_cast<double>(others.size()) * last_place(others) + last_place(weights.last(1));
  return gap <= places / 2 + 1e-4 * sum;
}

}  // namespace ksubset::cli
