#include <algorithm>
#include <functional>

#include "support/cases.hpp"

namespace ksubset::test {

const std::vector<Pattern>& all_patterns() {
  using enum Pattern;
  static const std::vector<Pattern> patterns{
      normal,     narrow, spread_10,  spread_1000, offset,    ties,    flat,     ascending,
      descending, masked, few_finite, periodic,    clustered, plateau, two_level};
  return patterns;
}

const char* name(Pattern pattern) {
  constexpr const char* kNames[] = {"normal",     "narrow",  "spread 10",  "spread 1000",
                                    "offset 1e6", "ties",    "flat",       "ascending",
                                    "descending", "masked",  "few finite", "periodic",
                                    "clustered",  "plateau", "two-level"};
  return kNames[static_cast<int>(pattern)];
}

Doubles make_row(Random& random, Index n, Pattern pattern, Index k) {
  std::normal_distribution<double> normal;
  const Index chosen = 1 + below(random, 3 * k + 1);
  const Index start = below(random, std::max<Index>(n - 8 * k, 1));
  const double depth = std::log(n) + 3 * std::generate_canonical<double, 53>(random);
  Doubles row(n);
  for (Index i = 0; i < n; ++i) {
    double x = normal(random);
    if (pattern == Pattern::narrow) x *= 1e-3;
    if (pattern == Pattern::spread_10) x *= 10;
    if (pattern == Pattern::spread_1000) x *= 1000;
    if (pattern == Pattern::offset) x = 3 * x + 1e6;
    if (pattern == Pattern::ties) x = std::round(2 * x);
    if (pattern == Pattern::flat) x = 0.7;
    if (pattern == Pattern::masked && random() % 2 == 0) x = -kInf;
    if (pattern == Pattern::few_finite && i >= chosen) x = -kInf;
    if (pattern == Pattern::periodic && i % 32 == 3) x += 30;
    if (pattern == Pattern::clustered && i >= start && i < start + 8 * k) x += 30;
    if (pattern == Pattern::plateau) x = i < chosen ? 1e-4 * x : x - 500;
    if (pattern == Pattern::two_level) x = i < 2 * k - chosen % 2 ? 0 : -depth;
    row[i] = static_cast<float>(x);
  }
  if (pattern == Pattern::ascending) std::sort(row.begin(), row.end());
  if (pattern == Pattern::descending) std::sort(row.begin(), row.end(), std::greater<>());
  if (pattern == Pattern::few_finite || pattern == Pattern::plateau)
    std::shuffle(row.begin(), row.end(), random);
  return row;
}

std::vector<Doubles> make_rows(Random& random, Index rows, Index n, Pattern pattern, Index k) {
  std::vector<Doubles> all(rows);
  for (Doubles& row : all) row = make_row(random, n, pattern, k);
  return all;
}

}  // namespace ksubset::test
