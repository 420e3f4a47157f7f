#pragma once

#include "ksubset/core/any_view.hpp"
#include "ksubset/core/simd/simd.hpp"

// The SIMD steps of the direct convolution. Offsets count elements, of float or of double.

namespace ksubset::detail {

/// A kernel may work on this many rows past the end of a block, and look at twice as many.
inline constexpr Index kSpareRows = 9;

/// Where in a tensor the lanes of a vector lie.
struct LaneSet {
  Index first = 0;
  Index stride = 0;
  /// The lanes in use. The others are never written to a tensor.
  Index count = 0;
  /// If given, lane l is at position `pick[l]` and not at l. Only for reading.
  const Index* pick = nullptr;

  [[nodiscard]] Index offset(Index lane) const {
    return first + (pick != nullptr ? pick[lane] : lane) * stride;
  }
};

/// `count` vectors in a tensor: lane l of vector i is at `lanes.offset(l) + items[i]`.
struct VectorRun {
  LaneSet lanes;
  const Index* items = nullptr;
  Index count = 0;
};

/// c[v][m] = start[v] + the sum over k of a[rows[m] + steps[k]] * b[v][k], where c[v][m], start[v]
/// and b[v][k] are vectors. The item of `a` is one number, or a vector too if `lanewise`.
struct ProductBlock {
  const void* a;
  const Index* rows;
  Index row_count;
  const Index* steps;
  Index depth;
  const void* b;
  Index b_pitch;
  void* c;
  Index c_pitch;
  /// From one row of c to the next.
  Index c_step;
  /// If given, row m of c is at c_rows[m] instead. Only with `start`, and one vector or `lanewise`.
  const Index* c_rows;
  Index vectors;
  /// With none, the sum is added to c.
  const void* start;
  Index lanes;
  bool lanewise;
};

/// One instruction set's steps, for one type. conv_kernels.inc says what each does.
struct ConvKernels {
  Index lanes;
  Index tile_rows;
  void (*read)(const void* tensor, const VectorRun& run, const VectorRun& next, const Index* places,
               const double* factors, void* buffer);
  void (*write)(const void* buffer, const VectorRun& run, const VectorRun& next, void* tensor);
  void (*clear)(void* buffer, const Index* places, Index count);
  void (*add_up)(const void* buffer, Index count, double* sums);
  void (*multiply)(const ProductBlock& block);
};

}  // namespace ksubset::detail

#define KSUBSET_SIMD_BODY "ksubset/linalg/detail/conv_kernels.inc"
#include "ksubset/core/simd/for_each_target.inc"

namespace ksubset::detail {

inline const ConvKernels& conv_kernels(Path path, ScalarType type) {
  return type == ScalarType::float32 ? KSUBSET_FOR_PATH(path, kConvKernels<float>)
                                     : KSUBSET_FOR_PATH(path, kConvKernels<double>);
}

}  // namespace ksubset::detail
