#pragma once

#include <Eigen/Core>

#include "ksubset/linalg/direct_backend.hpp"

namespace ksubset {
namespace detail {

/// Writes out the block's patches and filters as matrices, and has Eigen multiply them.
template <class T>
void multiply_with_eigen(const ProductBlock& block, void* spare) {
  using Matrix = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>>;
  const Index lanes = block.lanes;
  const Index columns = block.vectors * lanes;
  Matrix patches(static_cast<T*>(spare), block.depth, block.row_count);
  Matrix filters(patches.data() + patches.size(), columns, block.depth);
  Matrix product(filters.data() + filters.size(), columns, block.row_count);
  for (Index m = 0; m < block.row_count; ++m) {
    const T* const a = static_cast<const T*>(block.a) + block.rows[m];
    for (Index k = 0; k < block.depth; ++k) patches(k, m) = a[block.steps[k]];
  }
  for (Index v = 0; v < block.vectors; ++v) {
    const T* b = static_cast<const T*>(block.b) + v * block.b_pitch;
    for (Index k = 0; k < block.depth; ++k, b += lanes) {
      for (Index l = 0; l < lanes; ++l) filters(v * lanes + l, k) = b[l];
    }
  }
  product.noalias() = filters * patches;
  for (Index v = 0; v < block.vectors; ++v) {
    T* c = static_cast<T*>(block.c) + v * block.c_pitch;
    for (Index m = 0; m < block.row_count; ++m, c += block.c_step) {
      const T* before = block.start != nullptr ? static_cast<const T*>(block.start) + v * lanes : c;
      for (Index l = 0; l < lanes; ++l) c[l] = before[l] + product(v * lanes + l, m);
    }
  }
}

}  // namespace detail

/// Eigen's matrix product on blocks of patches, for whichever processor the program is compiled
/// for. Eigen may allocate. Depthwise layers hold no matrix product, and run as on DirectBackend.
class EigenBackend final : public DirectBackend {
  [[nodiscard]] detail::ConvDriver::Multiply multiply(detail::ScalarType type) const override {
    return type == detail::ScalarType::float32 ? detail::multiply_with_eigen<float>
                                               : detail::multiply_with_eigen<double>;
  }
};

}  // namespace ksubset
