#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "ksubset/codec/detail/weight_kernels.hpp"

// Structured pruning by L1 norm (Li, Kadav, Durdanovic, Samet and Graf, ICLR 2017). Weights are a
// matrix with a row for each filter: an OIHW tensor is O x (I H W), and has I channels. Sums are in
// double, with the same bits on every Path. A weight that is not finite is an error, which like
// any other is a std::invalid_argument and leaves the weights as they were.

namespace ksubset {
namespace detail {

inline void check_norms(const char* function, const AnyInput& weights,
                        std::span<const double> norms) {
  if (!std::all_of(norms.begin(), norms.end(), [](double norm) { return norm < kInf; })) {
    name_non_finite_weight(function, weights);
  }
}

inline std::vector<double> filter_norms(const char* function, const AnyInput& weights, Path path) {
  check_shape(function, "weights", weights, weights.rows, weights.cols);
  path = weight_path(function, path);
  std::vector<double> norms(weights.rows);
  for_weight_chunks(weights, path, [&](const WeightChunk& chunk) {
    norms[chunk.row] += KSUBSET_FOR_PATH(path, sum_magnitudes)(chunk.x, chunk.padded);
  });
  check_norms(function, weights, norms);
  return norms;
}

inline std::vector<double> channel_norms(const char* function, const AnyInput& weights,
                                         Index channels, Path path) {
  check_shape(function, "weights", weights, weights.rows, weights.cols);
  if (channels < 1 || weights.cols % channels != 0) {
    fail(function, "channels is ", channels, ", but must divide a filter's ", weights.cols,
         " weights");
  }
  path = weight_path(function, path);
  std::vector<double> columns(round_up(weights.cols, kWeightGroup));
  for_weight_chunks(weights, path, [&](const WeightChunk& chunk) {
    KSUBSET_FOR_PATH(path, add_magnitudes)(chunk.x, chunk.padded, columns.data() + chunk.col);
  });
  const Index kernel = weights.cols / channels;
  std::vector<double> norms(channels);
  for (Index c = 0; c < channels; ++c) {
    const double* first = columns.data() + c * kernel;
    norms[c] = std::accumulate(first, first + kernel, 0.0);
  }
  check_norms(function, weights, norms);
  return norms;
}

/// Indices by ascending norm. Of equal norms, the lower index comes first.
inline std::vector<Index> order_by_norm(std::span<const double> norms) {
  std::vector<Index> order(norms.size());
  std::iota(order.begin(), order.end(), Index{0});
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return std::pair(norms[a], a) < std::pair(norms[b], b); });
  return order;
}

inline std::vector<Index> smallest_norms(const char* function, std::span<const double> norms,
                                         Index count) {
  if (count < 0 || count > std::ssize(norms)) {
    fail(function, "count is ", count, ", but must be from 0 to ", norms.size());
  }
  std::vector<Index> chosen = order_by_norm(norms);
  chosen.resize(count);
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

inline AnyInput read_only(const AnyOutput& view) {
  AnyInput input;
  static_cast<Layout&>(input) = view;
  input.data = view.data;
  input.type = view.type;
  return input;
}

inline void zero_weights(const AnyOutput& weights, Index row, Index first, Index count) {
  with_scalar(weights.type, [&]<class T>(T zero) {
    T* at = weights.as<T>() + weights.row_offset(row);
    for (Index i = first; i < first + count; ++i) at[i * weights.col_stride] = zero;
  });
}

}  // namespace detail

/// The filters by ascending L1 norm, ties to the lower index: the order of the delta codings `part`
/// and `group`.
[[nodiscard]] inline std::vector<Index> filter_order(const InputRows& weights,
                                                     Path path = Path::best) {
  return detail::order_by_norm(detail::filter_norms("filter_order", weights, path));
}

/// Sets the `count` filters of least L1 norm to 0, and returns their indices in ascending order. Of
/// equal norms, the lower index goes first.
inline std::vector<Index> prune_filters(const OutputRows& weights, Index count,
                                        Path path = Path::best) {
  constexpr const char* kName = "prune_filters";
  std::vector<Index> pruned = detail::smallest_norms(
      kName, detail::filter_norms(kName, detail::read_only(weights), path), count);
  for (const Index row : pruned) detail::zero_weights(weights, row, 0, weights.cols);
  return pruned;
}

/// The same for `count` of the `channels` input channels, each across all filters.
inline std::vector<Index> prune_channels(const OutputRows& weights, Index channels, Index count,
                                         Path path = Path::best) {
  constexpr const char* kName = "prune_channels";
  std::vector<Index> pruned = detail::smallest_norms(
      kName, detail::channel_norms(kName, detail::read_only(weights), channels, path), count);
  const Index kernel = weights.cols / channels;
  for (Index row = 0; row < weights.rows; ++row) {
    for (const Index c : pruned) detail::zero_weights(weights, row, c * kernel, kernel);
  }
  return pruned;
}

}  // namespace ksubset
