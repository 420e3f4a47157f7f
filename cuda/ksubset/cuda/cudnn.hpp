#pragma once

#include <cstddef>
#include <memory>

#include "ksubset/cuda/execution.hpp"
#include "ksubset/cuda/random.hpp"
#include "ksubset/linalg/conv_shape.hpp"
#include "ksubset/linalg/sampling.hpp"

// The products of <ksubset/linalg/dense.hpp> and <ksubset/linalg/sampled.hpp> on the GPU, with
// cuDNN and cuBLAS for the dense call. Link ksubset::cudnn. Every view is of device memory.
//  - A tensor that is not packed in the layout of the call's first one is copied to the workspace,
//    so keep the weight in NHWC too if the input is.
//  - A call with new shapes may load kernels: make one before capturing a graph.
//  - `poisson` and adaptive k wait for the sample's size, unless the stream is being captured.
//  - A failure in CUDA, cuDNN or cuBLAS throws std::runtime_error.

namespace ksubset::gpu {
namespace detail {
class Libraries;
}  // namespace detail

/// The handles of cuDNN and cuBLAS for the current device, and the plans made with them. It serves
/// one host thread at a time. Half types are summed in float.
class CudnnBackend {
 public:
  /// With `tf32`, tensor cores may round float operands to 11 significant bits.
  explicit CudnnBackend(bool tf32 = false);
  CudnnBackend(const CudnnBackend&) = delete;
  CudnnBackend& operator=(const CudnnBackend&) = delete;
  ~CudnnBackend();

  /// For the library alone.
  [[nodiscard]] detail::Libraries& libraries() { return *libraries_; }

 private:
  std::unique_ptr<detail::Libraries> libraries_;
};

/// What a sampled call picked, as ksubset::Picks has it. It lies in the call's workspace, and holds
/// until that is used again.
struct Picks {
  MatrixView<const Index> index;
  MatrixView<const double> scale;
};

/// Enough for every pass, dense or with this sampling, on tensors and gradients that have these
/// types, shapes and strides. Their memory is not read.
std::size_t conv2d_workspace_bytes(const InputTensor& input, const InputTensor& weight,
                                   const InputTensor& output, const ConvOptions& options,
                                   CudnnBackend& backend, const Sampling& sampling = {});
std::size_t matmul_workspace_bytes(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                                   CudnnBackend& backend, const Sampling& sampling = {});

void conv2d(const InputTensor& input, const InputTensor& weight, const AnyInput& bias,
            const OutputTensor& output, const ConvOptions& options, const Execution& execution,
            CudnnBackend& backend);
void conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                       const OutputTensor& grad_input, const ConvOptions& options,
                       const Execution& execution, CudnnBackend& backend);
void conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                        const OutputTensor& grad_weight, const ConvOptions& options,
                        const Execution& execution, CudnnBackend& backend);
void conv2d_grad_bias(const InputTensor& grad_output, const AnyOutput& grad_bias,
                      const Execution& execution);
void matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
            const Execution& execution, CudnnBackend& backend);

Picks sampled_conv2d(const InputTensor& input, const InputTensor& weight, const AnyInput& bias,
                     const OutputTensor& output, const ConvOptions& options,
                     const Sampling& sampling, const Random& random, const Execution& execution,
                     CudnnBackend& backend);
Picks sampled_conv2d_grad_input(const InputTensor& grad_output, const InputTensor& weight,
                                const OutputTensor& grad_input, const ConvOptions& options,
                                const Sampling& sampling, const Random& random,
                                const Execution& execution, CudnnBackend& backend);
Picks sampled_conv2d_grad_weight(const InputTensor& input, const InputTensor& grad_output,
                                 const OutputTensor& grad_weight, const ConvOptions& options,
                                 const Sampling& sampling, const Random& random,
                                 const Execution& execution, CudnnBackend& backend);
/// `expected_error`, if given, is one number in device memory; see ksubset::MatmulOutputs.
Picks sampled_matmul(const AnyInput& a, const AnyInput& b, const AnyOutput& product,
                     const Sampling& sampling, const Random& random, const Execution& execution,
                     CudnnBackend& backend, double* expected_error = nullptr);

}  // namespace ksubset::gpu
