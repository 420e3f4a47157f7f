#include "ksubset/cuda/cudnn.hpp"

#include "ksubset/cuda/detail/libraries.hpp"

namespace ksubset::gpu {

CudnnBackend::CudnnBackend(bool tf32) : libraries_(std::make_unique<detail::Libraries>(tf32)) {}
CudnnBackend::~CudnnBackend() = default;

std::size_t conv2d_workspace_bytes(const InputTensor& input, const InputTensor& weight,
                                   const InputTensor& output, const ConvOptions& options,
                                   CudnnBackend& backend, const Sampling& sampling) {
  return detail::all_passes_bytes(backend.libraries(), input, weight, output, options, sampling);
}

std::size_t matmul_workspace_bytes(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                                   CudnnBackend& backend, const Sampling& sampling) {
  return detail::matmul_bytes(backend.libraries(), a, b, product, sampling);
}

void conv2d(const InputTensor& input, const InputTensor& weight, const AnyInput& bias,
            const OutputTensor& output, const ConvOptions& options, const Execution& execution,
            CudnnBackend& backend) {
  const auto call = detail::forward_call("conv2d", input, weight, bias, output, options);
  detail::run_dense(backend.libraries(), call, execution);
}

void conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                       const OutputTensor& grad_input, const ConvOptions& options,
                       const Execution& execution, CudnnBackend& backend) {
  const auto call =
      detail::grad_input_call("conv2d_grad_input", grad_output, weight, grad_input, options);
  detail::run_dense(backend.libraries(), call, execution);
}

void conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                        const OutputTensor& grad_weight, const ConvOptions& options,
                        const Execution& execution, CudnnBackend& backend) {
  const auto call =
      detail::grad_weight_call("conv2d_grad_weight", input, grad_output, grad_weight, options);
  detail::run_dense(backend.libraries(), call, execution);
}

void conv2d_grad_bias(const InputTensor& grad_output, const AnyOutput& grad_bias,
                      const Execution& execution) {
  const detail::OwnKernels kernels;
  detail::run_grad_bias(kernels, grad_output, grad_bias, execution);
}

void matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
            const Execution& execution, CudnnBackend& backend) {
  detail::run_dense(backend.libraries(), detail::matmul_call("matmul", a, b, product), execution);
}

Picks sampled_conv2d(const InputTensor& input, const InputTensor& weight, const AnyInput& bias,
                     const OutputTensor& output, const ConvOptions& options,
                     const Sampling& sampling, const Random& random, const Execution& execution,
                     CudnnBackend& backend) {
  const auto call = detail::forward_call("sampled_conv2d", input, weight, bias, output, options);
  return detail::SampledDevicePass(call, sampling, execution).run(backend.libraries(), random);
}

Picks sampled_conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                                const OutputTensor& grad_input, const ConvOptions& options,
                                const Sampling& sampling, const Random& random,
                                const Execution& execution, CudnnBackend& backend) {
  const auto call = detail::grad_input_call("sampled_conv2d_grad_input", grad_output, weight,
                                            grad_input, options);
  return detail::SampledDevicePass(call, sampling, execution).run(backend.libraries(), random);
}

Picks sampled_conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                                 const OutputTensor& grad_weight, const ConvOptions& options,
                                 const Sampling& sampling, const Random& random,
                                 const Execution& execution, CudnnBackend& backend) {
  const auto call = detail::grad_weight_call("sampled_conv2d_grad_weight", input, grad_output,
                                             grad_weight, options);
  return detail::SampledDevicePass(call, sampling, execution).run(backend.libraries(), random);
}

Picks sampled_matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                     const Sampling& sampling, const Random& random, const Execution& execution,
                     CudnnBackend& backend, double* expected_error) {
  const auto call = detail::matmul_call("sampled_matmul", a, b, product);
  return detail::SampledDevicePass(call, sampling, execution)
      .run(backend.libraries(), random, expected_error);
}

}  // namespace ksubset::gpu
