#pragma once

#include "ksubset/core/any_view.hpp"

// Parameter types for calls that take one row or a batch of rows. A MatrixView converts to them,
// and so does a VectorView or a contiguous container, which counts as one row.

namespace ksubset {
namespace detail {

template <class T>
KSUBSET_HD MatrixView<T> as_row(VectorView<T> vector) {
  return {vector.data, vector.given() ? 1 : 0, vector.size, 0, vector.stride};
}

template <class Void>
struct AnyRows : AnyView<Void> {
  AnyRows() = default;
  KSUBSET_HD AnyRows(const AnyView<Void>& matrix) : AnyView<Void>(matrix) {}

  template <Scalar T>
    requires std::convertible_to<T*, Void*>
  KSUBSET_HD AnyRows(const MatrixView<T>& matrix) : AnyView<Void>(matrix) {}

  template <Scalar T>
    requires std::convertible_to<T*, Void*>
  KSUBSET_HD AnyRows(VectorView<T> vector) : AnyView<Void>(as_row(vector)) {}

  template <class Container, class T = typename AnyView<Void>::template Element<ItemOf<Container>>>
    requires Scalar<T> && std::convertible_to<T*, Void*> && ContiguousOf<Container, T>
  AnyRows(Container&& items)  // NOLINT(bugprone-forwarding-reference-overload): no container
      : AnyRows(VectorView<T>(items)) {}
};

template <class T>
struct Rows : MatrixView<T> {
  Rows() = default;

  template <class U>
    requires std::convertible_to<U (*)[], T (*)[]>
  KSUBSET_HD Rows(const MatrixView<U>& matrix) : MatrixView<T>(matrix) {}

  template <class U>
    requires std::convertible_to<U (*)[], T (*)[]>
  KSUBSET_HD Rows(VectorView<U> vector) : MatrixView<T>(as_row(vector)) {}

  template <ContiguousOf<T> Container>
  Rows(Container&& items)  // NOLINT(bugprone-forwarding-reference-overload): no container
      : Rows(VectorView<T>(items)) {}

  [[nodiscard]] KSUBSET_HD bool given() const {
    return this->data != nullptr || this->rows != 0 || this->cols != 0;
  }
};

}  // namespace detail

/// Rows of any Scalar.
using InputRows = detail::AnyRows<const void>;
using OutputRows = detail::AnyRows<void>;
/// Rows of indices.
using IndexInputRows = detail::Rows<const Index>;
using IndexOutputRows = detail::Rows<Index>;

}  // namespace ksubset
