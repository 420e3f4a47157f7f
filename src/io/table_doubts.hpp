#pragma once

#include <valarray>

#include "io/table_columns.hpp"

// Columns that may be no classes, and rows that may be no items: part of rule 5 of docs/cli.md.
namespace ksubset::io {

using Row = std::valarray<double>;
inline constexpr std::string_view kFigureWords =
    "confidence conf uncertainty entropy margin loss nll weight prob proba probability score "
    "logsumexp lse std latency timestamp duration ms time elapsed correct max min sum total mean";

/// The widest run of columns that are probabilities, their logarithms or percentages in every row,
/// as far as two decimals show. It is empty if there is none.
inline std::pair<Index, Index> find_probabilities(std::span<const Row> rows, Index width) {
  for (Index rest = 0; rest < std::min<Index>(width - 1, 5); ++rest) {
    for (Index begin = 0; begin <= rest && std::ssize(rows) > Index{rest > 0}; ++begin) {
      const auto fits = [&](const Row& row) {
        const Row run(&row[begin], width - rest);
        if (run.min() < 0) return run.max() <= 0 && std::abs(std::exp(run).sum() - 1) <= 0.021;
        return std::abs(run.sum() - 1) <= 0.021 || std::abs(run.sum() - 100) <= 0.11;
      };
      if (std::ranges::all_of(rows, fits)) return {begin, begin + width - rest};
    }
  }
  return {};
}

/// Whether in every row column `i` dwarfs the others, or is a figure about them. Under five rows of
/// `evidence` only the commonest count, and between others no mean does: 2 is that of 1 and 3.
inline bool is_derived(std::span<const Row> rows, Index i, Index evidence) {
  if (evidence < 2 || rows[0].size() < 3) return false;
  const std::size_t known = evidence < 5 ? 4 : i > 0 && i + 1 < std::ssize(rows[0]) ? 6 : 7;
  const auto [low, high] = std::ranges::minmax_element(rows, {}, [i](auto& row) { return row[i]; });
  const double spread = std::min((*high)[i] - (*low)[i], high->max() - high->min());
  std::valarray<bool> holds(true, known);
  bool towers = rows.size() > 2;
  for (Row rest(rows[0].size() - 1); const Row& row : rows) {
    for (Index k = 0; k < std::ssize(rest); ++k) rest[k] = row[k < i ? k : k + 1];
    const auto argmax = static_cast<double>(std::ranges::max_element(rest) - std::begin(rest));
    const double top = rest.max(), sum = rest.sum(), mass = std::exp(rest - top).sum();
    const double mean = sum / static_cast<double>(rest.size());
    const Row figures = {top, sum, argmax, 1 / mass, rest.min(), top + std::log(mass), mean};
    holds &= std::abs(Row(&figures[0], known) - row[i]) < (rows.size() < 5 ? 0.005 : 0.02) * spread;
    towers &= row[i] >= 20 * (1 + std::abs(rest).max());
    if (!towers && !holds.max()) return false;
  }
  return true;
}

/// The columns that are read, but may hold figures about their rows, as any beyond the `label` do.
inline DoubtfulColumns doubt_classes(const Table& table, Index label) {
  const Index width = std::ssize(table.columns);
  std::vector<Row> rows;
  Index fractions = 0;
  for (const Line& line : table.rows) {
    Row& row = rows.emplace_back(width);
    for (Index i = 0; i < width; ++i) row[i] = line.number(table.columns[i]);
    if (!std::isfinite(row.sum())) rows.pop_back();
    fractions += line.fractions;
  }
  // Few rows agree by chance, and coarse numbers twice as readily.
  const bool coarse = fractions == 0 && !rows.empty() && rows[0].max() < 20;
  const Index evidence = std::ssize(rows) / (coarse ? 2 : 1);
  const bool fractional = evidence > 1 && 2 * fractions > evidence * (evidence < 5 ? width : 1);
  const auto [begin, end] = find_probabilities(rows, width);
  const auto word = [&](Index i) { return find_word(table.names[table.columns[i]], kFigureWords); };
  DoubtfulColumns doubts;
  // Such columns stand beside the classes, so only the outer four on each side are tried.
  for (Index i = 0; i < width; i = i == 3 ? std::max<Index>(4, width - 4) : i + 1) {
    const Index column = table.columns[i];
    const bool varies = std::ranges::any_of(rows, [&](auto& row) { return row[i] != rows[0][i]; });
    const bool large = std::ranges::any_of(rows, [i](auto& row) { return std::abs(row[i]) > 0.1; });
    const bool unsure = table.roles[column] == Table::unsure, inside = begin <= i && i < end;
    if (table.roles[column] == Table::kept || (inside && (varies || !unsure))) continue;
    // "prob_cat" beside "prob_dog" is a class, and one that never wins adds little to a sum.
    const bool named = unsure || (!word(i).empty() && word(i) != word(i > 0 ? i - 1 : 1));
    const int whole = evidence >= 5 && varies ? kInteger | kWhole : kInteger;
    const bool unlike = (fractional && table.count(column, ~whole) == 0) || (end > 0 && large);
    const bool beyond = width > 2 && (column > label) != (table.columns[width / 2] > label);
    if (!named && !unlike && !beyond && !is_derived(rows, i, evidence)) continue;
    doubts[i] = concat(table.where, ": ", table.describe(column), " may be a class or not, by its ",
                       named ? "name" : "numbers or place", "; give --skip-column ", column + 1,
                       " or --keep-column ", column + 1);
  }
  return doubts;
}

/// Takes the rows' first numbers in turn, and tells which may be sums or means of the others.
class Totals {
 public:
  bool take(const Record& row, double value, Claim claim) {
    const auto near = [&](double x, double by) { return std::abs(value - x) < by * std::abs(x); };
    const bool stale = claim && 2 * value >= sum_ && fold(row.text.substr(0, 5)) == "total";
    const bool sum = claim == kMayBeSum && (near(sum_, 0.02) || near(subtotal_, 0.02) || stale);
    const bool mean = claim == kMayBeMean && near(sum_ / rows_, 0.1) && value != last_.first;
    const bool total = claim == kSure || sum || mean;
    subtotal_ = total ? 0 : subtotal_ + value;
    if (total) return true;
    last_ = {value, row.line};
    if (rows_++ == 0) first_ = last_;
    sum_ += value;
    positive_ += value > 0 ? 1 : 0;
    return false;
  }

  /// After all rows: the line of a first or last weight that adds up the others, or 0. Fractions
  /// may have been rounded to be printed, and a few numbers make 6, 50 or 0.5 by chance.
  [[nodiscard]] Index unnamed_total(bool has_names) const {
    const auto [value, line] = std::max(first_, last_);
    const double lead = value / std::pow(10, std::floor(std::log10(value)));
    const bool round = lead > 1 && std::abs(std::remainder(lead, 1)) < 1e-9;
    const bool chance = line == last_.second ? round && !has_names : round || !has_names;
    const double rounding = std::min(2e-3 * value, std::min(first_, last_).first / 2);
    const double gap = 1e-12 * value + (sum_ == std::trunc(sum_) ? 0 : rounding);
    return std::abs(sum_ - 2 * value) < gap && positive_ >= (chance ? 8 : 4) ? line : 0;
  }

 private:
  /// Each is a value and its line.
  std::pair<double, Index> first_, last_;
  double rows_ = 0, positive_ = 0, sum_ = 0, subtotal_ = 0;
};

}  // namespace ksubset::io
