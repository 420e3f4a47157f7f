#pragma once

#include <concepts>
#include <type_traits>

#include "ksubset/core/config.hpp"

namespace ksubset {

/// `size` elements of the caller's memory, `stride` elements apart. Owns nothing.
template <class T>
struct VectorView {
  T* data = nullptr;
  Index size = 0;
  Index stride = 1;

  VectorView() = default;
  KSUBSET_HD VectorView(T* first, Index count, Index step = 1)
      : data(first), size(count), stride(step) {}

  template <class U>
    requires std::same_as<const U, T>
  KSUBSET_HD VectorView(VectorView<U> other) : VectorView(other.data, other.size, other.stride) {}

  /// From std::vector, std::array, std::span and the like.
  template <class Container>
    requires requires(Container& c) {
      { c.data() } -> std::convertible_to<T*>;
      c.size();
    } && (!requires(Container& c) { c.innerStride(); })
  VectorView(Container& items) : VectorView(items.data(), static_cast<Index>(items.size())) {}

  KSUBSET_HD T& operator[](Index i) const { return data[i * stride]; }
  [[nodiscard]] KSUBSET_HD bool empty() const { return size == 0; }
};

namespace detail {

/// Where the elements of a matrix lie, counted in elements from the first.
struct Layout {
  Index rows = 0;
  Index cols = 0;
  Index row_stride = 0;
  Index col_stride = 1;
  /// If not 0, the rows come in blocks of this many, `block_stride` apart.
  Index block_rows = 0;
  Index block_stride = 0;

  [[nodiscard]] KSUBSET_HD Index row_offset(Index row) const {
    if (block_rows == 0) return row * row_stride;
    return (row / block_rows) * block_stride + (row % block_rows) * row_stride;
  }
};

}  // namespace detail

/// A matrix in the caller's memory, with any strides. Each row is one problem. Owns nothing.
template <class T>
struct MatrixView : detail::Layout {
  T* data = nullptr;

  MatrixView() = default;
  /// Contiguous and row-major.
  KSUBSET_HD MatrixView(T* first, Index row_count, Index col_count)
      : MatrixView(first, row_count, col_count, col_count, 1) {}
  KSUBSET_HD MatrixView(T* first, Index row_count, Index col_count, Index row_step, Index col_step)
      : Layout{row_count, col_count, row_step, col_step, 0, 0}, data(first) {}

  template <class U>
    requires std::same_as<const U, T>
  KSUBSET_HD MatrixView(const MatrixView<U>& other) : Layout(other), data(other.data) {}

  /// `count` matrices like this one, `step` elements apart, as one taller matrix. A contiguous
  /// (N, C, D) array with its classes on axis 1 is `MatrixView(p, D, C, 1, D).stacked(N, C * D)`.
  /// This view must not be stacked already.
  [[nodiscard]] KSUBSET_HD MatrixView stacked(Index count, Index step) const {
    MatrixView tall = *this;
    tall.rows = rows * count;
    tall.block_rows = rows;
    tall.block_stride = step;
    return tall;
  }

  [[nodiscard]] KSUBSET_HD VectorView<T> row(Index r) const {
    return {data + row_offset(r), cols, col_stride};
  }
  KSUBSET_HD T& operator()(Index r, Index c) const { return data[row_offset(r) + c * col_stride]; }
};

namespace detail {

/// Views of the scalar behind `T`. Being aliases, they take no part in deducing it.
template <class T>
using Input = MatrixView<const std::remove_const_t<T>>;
template <class T>
using Output = MatrixView<std::remove_const_t<T>>;

}  // namespace detail
}  // namespace ksubset
