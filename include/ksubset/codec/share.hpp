#pragma once

#include <cstdint>
#include <vector>

#include "ksubset/codec/detail/weight_bins.hpp"

namespace ksubset {

/// Weight i, in row-major order, stands for `values[symbols[i]]`.
struct SharedWeights {
  /// Ascending, and exact in the weights' type.
  std::vector<double> values;
  std::vector<std::uint16_t> symbols;
};

namespace detail {

inline double rounded_to(ScalarType type, double value) {
  return with_scalar(type, [value]<class T>(T /*zero*/) {
    return convert<double>(convert<T>(value)) + 0.0;  // Never -0.
  });
}

/// `range` is that of `weights`, which are finite.
inline SharedWeights share_finite(const AnyInput& weights, const Magnitudes& range, int bits,
                                  Path path) {
  const AnyInput flat = as_one_row(weights);
  const Index n = flat.rows * flat.cols;
  SharedWeights shared{{}, checked_zeros<std::uint16_t>(n)};
  if (range.most == 0) {
    if (n > 0) shared.values.push_back(0);
    return shared;
  }

  const int bin_bits = std::clamp(bits + 9, 14, 22);
  const WeightBins bins(
      range, std::clamp(static_cast<int>(std::bit_width(shared.symbols.size())) + 2, 8, bin_bits));
  std::optional<WeightCentres> centres;
  if (n > Index{8} << bits && n > 2048) centres = centres_from_bins(flat, range, bins, bits, path);
  if (!centres) centres = centres_from_sorting(flat, range, bits, path);

  std::vector<double>& values = centres->values;
  for (double& value : values) value = rounded_to(flat.type, value);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const auto zero = std::lower_bound(values.begin(), values.end(), 0.0);
  const bool zero_is_apart = centres->has_zero && (zero == values.end() || *zero != 0);
  nearest_symbols(flat, bins, values, zero - values.begin(), zero_is_apart, shared.symbols.data(),
                  path);
  if (zero_is_apart) values.insert(zero, 0);
  shared.values = std::move(values);
  return shared;
}

}  // namespace detail

/// Shares the non-zero weights among at most 2^bits values by k-means, and gives each the nearest.
/// Zeros stay 0, which is one value more (at 16 bits, the 65,536th). Weights with no more distinct
/// values than that are kept exactly. Nothing is random, and every Path gives the same result.
///
/// The values come from greedy splits, dynamic programming and Lloyd's steps. The squared error is
/// the least possible for small inputs, and otherwise close to it: see docs/compression.md. Throws
/// std::invalid_argument unless `bits` is from 1 to 16 and every weight is finite.
[[nodiscard]] inline SharedWeights share_weights(const InputRows& weights, int bits,
                                                 Path path = Path::best) {
  constexpr const char* kName = "share_weights";
  detail::check_shape(kName, "weights", weights, weights.rows, weights.cols);
  if (bits < 1 || bits > 16) detail::fail(kName, "bits is ", bits, ", but must be from 1 to 16");
  path = detail::weight_path(kName, path);
  const detail::Magnitudes range = detail::weight_magnitudes(weights, path);
  if (!range.finite) detail::name_non_finite_weight(kName, weights);
  return detail::share_finite(weights, range, bits, path);
}

}  // namespace ksubset
