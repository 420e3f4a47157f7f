#pragma once

#include <cstddef>

#include "ksubset/cuda/execution.hpp"
#include "ksubset/linalg/tensor.hpp"

// The functions of <ksubset/linalg/slices.hpp> on the GPU. Every view is of device memory.

namespace ksubset::gpu {

/// What slice_norms needs for a tensor with this type, shape and strides, wherever it lies.
std::size_t slice_norms_workspace_bytes(const InputTensor& x, int axis);

/// Each thread sums its few squares in float (double for doubles), at three scales at once.
void slice_norms(const InputTensor& x, int axis, VectorView<double> norms,
                 const Execution& execution);

/// Needs no workspace. An index out of range counts as -1.
void gather_slices(const InputTensor& x, int axis, VectorView<const Index> index,
                   VectorView<const double> scale, const OutputTensor& out,
                   const Execution& execution);

/// Needs no workspace. The order of the indices is not checked: if it is wrong, slices are lost.
void scatter_slices(const InputTensor& x, int axis, VectorView<const Index> index,
                    VectorView<const double> scale, const OutputTensor& out,
                    const Execution& execution);

}  // namespace ksubset::gpu
