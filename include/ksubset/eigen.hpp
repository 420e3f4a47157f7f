#pragma once

#include <Eigen/Core>
#include <type_traits>

#include "ksubset/core/half.hpp"
#include "ksubset/core/view.hpp"

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "ksubset needs Eigen 3.4 or later");

namespace ksubset {
namespace detail {

template <class T>
T* storage(T* data) {
  return data;
}
inline auto* storage(Eigen::half* data) { return reinterpret_cast<Float16*>(data); }
inline auto* storage(const Eigen::half* data) { return reinterpret_cast<const Float16*>(data); }
inline auto* storage(Eigen::bfloat16* data) { return reinterpret_cast<BFloat16*>(data); }
inline auto* storage(const Eigen::bfloat16* data) {
  return reinterpret_cast<const BFloat16*>(data);
}

/// Not an expression, which has no memory, nor a temporary that would take its memory with it.
template <class Dense>
concept EigenWithMemory =
    (std::remove_cvref_t<Dense>::Flags & Eigen::DirectAccessBit) != 0 &&
    !std::is_same_v<std::remove_const_t<Dense>, typename std::remove_cvref_t<Dense>::PlainObject>;

}  // namespace detail

/// A MatrixView of an Eigen matrix, array, map or block in either storage order. Nothing is
/// copied, so `dense` must outlive the view.
template <detail::EigenWithMemory Dense>
auto view(Dense&& dense) {
  return MatrixView(detail::storage(dense.data()), dense.rows(), dense.cols(), dense.rowStride(),
                    dense.colStride());
}

/// A VectorView of an Eigen vector, or of a row or column of a matrix.
template <detail::EigenWithMemory Dense>
  requires(std::remove_cvref_t<Dense>::IsVectorAtCompileTime != 0)
auto vector_view(Dense&& dense) {
  return VectorView(detail::storage(dense.data()), dense.size(), dense.innerStride());
}

}  // namespace ksubset
