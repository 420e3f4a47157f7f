#pragma once

#include <concepts>
#include <ranges>
#include <type_traits>
#include <utility>

#include "ksubset/core/config.hpp"

namespace ksubset {
namespace detail {

template <class Container>
using ItemOf = std::remove_pointer_t<decltype(std::declval<Container&>().data())>;

/// Whether a view of T may be made from it, by the rule of std::span. Eigen's types have strides.
template <class Container, class T>
concept ContiguousOf = requires(Container& items) {
  requires std::convertible_to<ItemOf<Container>(*)[], T(*)[]>;
  items.size();
  requires !requires { items.innerStride(); };
  requires std::is_const_v<T> || std::is_lvalue_reference_v<Container> ||
               std::ranges::enable_borrowed_range<Container>;
};

}  // namespace detail

/// `size` elements of the caller's memory, `stride` elements apart. Owns nothing.
template <class T>
struct VectorView {
  T* data = nullptr;
  Index size = 0;
  Index stride = 0;

  /// Stands for an argument left out, which an empty container does not.
  VectorView() = default;
  KSUBSET_HD VectorView(T* first, Index count, Index step = 1)
      : data(first), size(count), stride(step) {}

  template <class U>
    requires std::same_as<const U, T>
  KSUBSET_HD VectorView(VectorView<U> other) : VectorView(other.data, other.size, other.stride) {}

  /// From std::vector, std::array, std::span and the like.
  template <detail::ContiguousOf<T> Container>
  VectorView(
      Container&& items)  // NOLINT(bugprone-forwarding-reference-overload): a view is no container
      : VectorView(items.data(), static_cast<Index>(items.size())) {}

  KSUBSET_HD T& operator[](Index i) const { return data[i * stride]; }
  [[nodiscard]] KSUBSET_HD bool given() const {
    return data != nullptr || size != 0 || stride != 0;
  }
};

template <class Container>
VectorView(Container&&) -> VectorView<detail::ItemOf<Container>>;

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
