#pragma once

#include "ksubset/linalg/dense.hpp"
#include "ksubset/linalg/detail/sampled_pass.hpp"

// The products of dense.hpp, summed over a sample of their inner axis. They take the same tensors.
//  - With an unbiased design, the mean over random states is the dense result. Give each layer,
//    pass and step a state of its own (RandomState::split).
//  - A sampling that keeps every item gives the dense result, bit for bit.
//  - Operands that are not finite give a result that is not, and no error.

namespace ksubset {

/// Samples the input channels of each group.
inline void sampled_conv2d(const InputTensor& input, const InputTensor& weight,
                           const AnyInput& bias, const OutputTensor& output,
                           const ConvOptions& options, const Sampling& sampling, RandomState random,
                           Picks* picks = nullptr, const Execution& execution = {},
                           const Backend& backend = DirectBackend()) {
  const auto call = detail::forward_call("sampled_conv2d", input, weight, bias, output, options);
  detail::SampledPass(call, sampling, random, picks, execution).multiply(backend);
}

/// Samples the output channels of each group.
inline void sampled_conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                                      const OutputTensor& grad_input, const ConvOptions& options,
                                      const Sampling& sampling, RandomState random,
                                      Picks* picks = nullptr, const Execution& execution = {},
                                      const Backend& backend = DirectBackend()) {
  const auto call = detail::grad_input_call("sampled_conv2d_grad_input", grad_output, weight,
                                            grad_input, options);
  detail::SampledPass(call, sampling, random, picks, execution).multiply(backend);
}

/// Samples the images of the batch.
inline void sampled_conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                                       const OutputTensor& grad_weight, const ConvOptions& options,
                                       const Sampling& sampling, RandomState random,
                                       Picks* picks = nullptr, const Execution& execution = {},
                                       const Backend& backend = DirectBackend()) {
  const auto call = detail::grad_weight_call("sampled_conv2d_grad_weight", input, grad_output,
                                             grad_weight, options);
  detail::SampledPass(call, sampling, random, picks, execution).multiply(backend);
}

/// What sampled_matmul can say besides the product.
struct MatmulOutputs {
  Picks* picks = nullptr;
  /// The root of the expected squared Frobenius error, from the norms alone. It is exact for
  /// `poisson`, and otherwise leaves out the inner products between different items, which
  /// sampled_matmul_error counts.
  double* expected_error = nullptr;
};

/// Samples the columns of `a`, with the rows of `b`.
inline void sampled_matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                           const Sampling& sampling, RandomState random,
                           const MatmulOutputs& outputs = {}, const Execution& execution = {},
                           const Backend& backend = DirectBackend()) {
  const auto call = detail::matmul_call("sampled_matmul", a, b, product);
  const detail::SampledPass pass(call, sampling, random, outputs.picks, execution);
  pass.multiply(backend);
  if (outputs.expected_error != nullptr) *outputs.expected_error = pass.expected_error();
}

}  // namespace ksubset
