#pragma once

#include <algorithm>
#include <functional>

#include "ksubset/core/arena.hpp"
#include "ksubset/esp/detail/row_kernels.hpp"

namespace ksubset::detail {

/// One thread's copy of the row that it is working on, and the way in and out of it for any
/// storage type and stride.
template <class Real>
class RowBuffer {
 public:
  const RowKernels<Real>& kernels;
  const Index cols;
  Real* const values;
  /// Scratch for the kernels that list items.
  std::uint64_t* const flags;
  Index* const listed;

  /// `rank` is the one that `threshold` is asked for.
  RowBuffer(Arena& arena, const RowKernels<Real>& row_kernels, Index size, Index rank)
      : kernels(row_kernels),
        cols(size),
        values(arena.take<Real>(round_up(size, kGroups))),
        flags(arena.take<std::uint64_t>(size / 2 + 2)),
        listed(arena.take<Index>(size)),
        rank_(rank),
        // With three groups for each item wanted, about a fifth more items than that pass.
        groups_(round_up(lesser(3 * rank, size), kGroups)),
        maxima_(arena.take<Real>(groups_)) {}

  /// Reads a row into `to`, which is padded like `values`. False if it holds NaN or +inf.
  bool load(const AnyInput& matrix, Index row, Real* to) const {
    const Index offset = matrix.row_offset(row);
    if (matrix.col_stride == 1) return kernels.load(matrix.address(offset), cols, to, maxima_);
    with_data<Real>(matrix, offset, [&](auto* items) {
      for (Index col = 0; col < cols; ++col)
        to[col] = convert<Real>(items[col * matrix.col_stride]);
    });
    return kernels.reload(to, cols, to, maxima_);
  }

  /// Straight after loading `row`: a score that at least `rank` items reach, and as a rule few
  /// more.
  [[nodiscard]] Real threshold(const Real* row) const {
    return kernels.threshold(row, cols, maxima_, groups_, rank_);
  }

  /// Loads a row into `to`, and returns its rank-th largest score. This is for when the largest
  /// scores fall into too few groups, as they do when a row repeats a pattern.
  Real exact_threshold(const AnyInput& matrix, Index row, Real* to) const {
    auto score = static_cast<Real>(-kInf);
    if (rank_ <= cols) {
      load(matrix, row, to);
      std::nth_element(to, to + rank_ - 1, to + cols, std::greater<>());
      score = to[rank_ - 1];
    }
    load(matrix, row, to);
    return score;
  }

  /// Writes the polynomials of the weights in `u`, which is padded like `values` and may be
  /// overwritten.
  void emit(const ShortPolynomial<Real>& polynomial, Real* u, const Real* tangent,
            const AnyOutput& matrix, Index row) const {
    const Index offset = matrix.row_offset(row);
    if (matrix.col_stride == 1) {
      return kernels.emit(u, tangent, cols, polynomial, matrix.address(offset));
    }
    kernels.emit_real(u, tangent, round_up(cols, kGroups), polynomial, u);
    with_data<Real>(matrix, offset, [&]<class T>(T* items) {
      for (Index col = 0; col < cols; ++col) items[col * matrix.col_stride] = convert<T>(u[col]);
    });
  }

  /// A row of `matrix` as memory to prefetch, if there is such a row and it is contiguous.
  template <class Void>
  [[nodiscard]] Lookahead lookahead(const AnyView<Void>& matrix, Index row) const {
    if (row >= matrix.rows || matrix.col_stride != 1) return {reinterpret_cast<char*>(values), 0};
    return {static_cast<const char*>(matrix.address(matrix.row_offset(row))),
            matrix.element_bytes()};
  }

 private:
  Index rank_;
  Index groups_;
  Real* maxima_;
};

}  // namespace ksubset::detail
