#pragma once

#include <cstdint>

#include "ksubset/cuda/detail/weights.hpp"

namespace ksubset::gpu::detail {

/// Threads move this many bytes at a time.
inline constexpr Index kPackBytes = 16;

/// How many items lie between a contiguous row's first and the pack boundary before it. Rows are
/// cut up from that boundary on, so that rows of odd length are read in whole packs too.
template <class Void>
KSUBSET_HD int lead_of(const AnyView<Void>& matrix, Index row) {
  if (matrix.col_stride != 1) return 0;
  const auto address = reinterpret_cast<std::uintptr_t>(matrix.address(matrix.row_offset(row)));
  return static_cast<int>(address % kPackBytes) / static_cast<int>(matrix.element_bytes());
}

/// The most that lead_of gives for any row.
inline Index most_lead(const AnyInput& matrix) {
  const bool aligned =
      lead_of(matrix, 0) == 0 &&
      (matrix.row_stride | matrix.block_stride) * matrix.element_bytes() % kPackBytes == 0;
  return aligned || matrix.col_stride != 1 ? 0 : kPackBytes / matrix.element_bytes() - 1;
}

/// A long row is cut into segments, and one pass leaves a Summary of each. Segment s begins at
/// column s * length() - lead. Short rows have none.
struct Segments {
  int count = 0;
  int log_length = 0;
  /// Of Real and of PowerSums<Real>, `count` for each row.
  void* tops = nullptr;
  void* sums = nullptr;

  [[nodiscard]] KSUBSET_HD int length() const { return 1 << log_length; }

  static Segments of(Index cols, Index lead) {
    if (cols < 512) return {};
    const int log_length = cols < 32768 ? 8 : 9;
    return {static_cast<int>(ceil_div(cols + lead, Index{1} << log_length)), log_length};
  }
};

}  // namespace ksubset::gpu::detail
