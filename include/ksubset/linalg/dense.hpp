#pragma once

#include "ksubset/linalg/detail/conv_bias.hpp"
#include "ksubset/linalg/detail/dense_pass.hpp"

// Exact products on the CPU; conv_shape.hpp has the formula. For all of them:
//  - Tensors and matrices may have any strides, so layouts can be mixed. They share one Scalar,
//    though a bias need not. Half types are summed in float.
//  - The result is overwritten, and must not overlap an operand.
//  - Shapes that do not fit throw std::invalid_argument, which names them, before anything is
//    written.

namespace ksubset {

/// `input` is (N, C, H, W), `weight` is (O, C / groups, R, S), and `output` is their
/// conv2d_output_shape. `bias` has O items, or is `{}`.
inline void conv2d(const InputTensor& input, const InputTensor& weight, const AnyInput& bias,
                   const OutputTensor& output, const ConvOptions& options = {},
                   const Execution& execution = {}, const Backend& backend = DirectBackend()) {
  detail::run_dense(detail::forward_call("conv2d", input, weight, bias, output, options), execution,
                    backend);
}

inline void conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                              const OutputTensor& grad_input, const ConvOptions& options = {},
                              const Execution& execution = {},
                              const Backend& backend = DirectBackend()) {
  detail::run_dense(
      detail::grad_input_call("conv2d_grad_input", grad_output, weight, grad_input, options),
      execution, backend);
}

inline void conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                               const OutputTensor& grad_weight, const ConvOptions& options = {},
                               const Execution& execution = {},
                               const Backend& backend = DirectBackend()) {
  detail::run_dense(
      detail::grad_weight_call("conv2d_grad_weight", input, grad_output, grad_weight, options),
      execution, backend);
}

/// The sum of each channel, taken in double.
inline void conv2d_grad_bias(const InputTensor& grad_output, const AnyOutput& grad_bias,
                             const Execution& execution = {}) {
  detail::check_grad_bias("conv2d_grad_bias", grad_output, grad_bias);
  detail::sum_channels("conv2d_grad_bias", grad_output, grad_bias, execution);
}

/// product = a * b.
inline void matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                   const Execution& execution = {}, const Backend& backend = DirectBackend()) {
  detail::run_dense(detail::matmul_call("matmul", a, b, product), execution, backend);
}

}  // namespace ksubset
