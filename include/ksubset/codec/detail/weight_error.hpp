#pragma once

#include "ksubset/codec/detail/weight_kernels.hpp"

namespace ksubset::detail {

struct WeightError {
  /// The 2-norm of the change over that of the weights; 0 if they are all 0.
  double relative = 0;
  double largest = 0;
};

/// How far finite `weights` are from what stands in for them. `stand_in(first, count, to)` writes
/// that, by index in row-major order. `range` is that of the weights.
template <class StandIn>
WeightError weight_error(const AnyInput& weights, const Magnitudes& range, Path path,
                         StandIn stand_in) {
  const AnyInput flat = as_one_row(weights);
  const double scale = range.scale();
  WeightError error;
  double total = 0;
  double change = 0;
  alignas(64) double y[kWeightChunk];
  for_weight_chunks(flat, path, [&](const WeightChunk& chunk) {
    stand_in(chunk.row * flat.cols + chunk.col, chunk.count, y);
    std::fill(y + chunk.count, y + chunk.padded, 0.0);
    error.largest = greater(error.largest,
                            KSUBSET_FOR_PATH(path, square_errors)(chunk.x, y, chunk.padded, scale));
    total += KSUBSET_FOR_PATH(path, sum_magnitudes)(chunk.x, chunk.padded);
    change += KSUBSET_FOR_PATH(path, sum_magnitudes)(y, chunk.padded);
  });
  error.relative = total > 0 ? std::sqrt(change / total) : 0;
  return error;
}

}  // namespace ksubset::detail
