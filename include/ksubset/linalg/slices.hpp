#pragma once

#include "ksubset/linalg/detail/cpu_gather.hpp"
#include "ksubset/linalg/detail/cpu_norms.hpp"

// Slice i of a tensor is all that has position i on `axis`, from 0 (N) to 3 (W). Tensors may have
// any Scalar and any strides; the vector code needs an axis of stride 1, the same in `x` and `out`.
// Outputs must not overlap inputs. Bad arguments throw std::invalid_argument.

namespace ksubset {

/// The Euclidean norm of each slice. Squares are summed in double, scaled if need be, so they
/// neither overflow nor underflow; a norm beyond the largest double is that double. A slice that
/// holds a NaN or an infinity has the norm NaN.
inline void slice_norms(const InputTensor& x, int axis, VectorView<double> norms,
                        const Execution& execution = {}) {
  detail::check_tensor("slice_norms", "x", x, axis);
  detail::check_list("slice_norms", "norms", norms, x.shape, axis);
  detail::CpuNorms("slice_norms", {x, {axis, axis}}, execution).run([&](Index i, double norm) {
    norms[i] = norm;
  });
}

/// Slice j of `out` becomes scale[j] times slice index[j] of `x`, or zeros if index[j] is -1.
/// `scale` may be left out.
inline void gather_slices(const InputTensor& x, int axis, VectorView<const Index> index,
                          VectorView<const double> scale, const OutputTensor& out,
                          const Execution& execution = {}) {
  const detail::SliceMove move =
      detail::move_of("gather_slices", x, axis, index, scale, out, false);
  detail::CpuGather("gather_slices", move, execution).run();
}

/// The adjoint of gather_slices: slice index[j] of `out` becomes scale[j] times slice j of `x`, and
/// all the others zeros. The indices ascend without repeats, and any -1 come last.
inline void scatter_slices(const InputTensor& x, int axis, VectorView<const Index> index,
                           VectorView<const double> scale, const OutputTensor& out,
                           const Execution& execution = {}) {
  const detail::SliceMove move =
      detail::move_of("scatter_slices", x, axis, index, scale, out, true);
  detail::CpuGather("scatter_slices", move, execution).run();
}

}  // namespace ksubset
