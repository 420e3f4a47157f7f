#pragma once

#include <cublas_v2.h>
#include <cudnn.h>

#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ksubset/cuda/detail/choose.hpp"
#include "ksubset/cuda/detail/conv_passes.hpp"
#include "ksubset/linalg/detail/plan_cache.hpp"

// The calls into cuDNN and cuBLAS, on tensors that LibraryPass has made fit.

namespace ksubset::gpu::detail {

inline void check_library(const char* function, cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string(function) + ": cuDNN: " + cudnnGetErrorString(status));
}

inline void check_library(const char* function, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string(function) + ": cuBLAS: " + cublasGetStatusString(status));
}

template <class Object>
using Owned = std::shared_ptr<std::remove_pointer_t<Object>>;

template <class Object, class Status>
Owned<Object> own(const char* function, Status (*create)(Object*), Status (*destroy)(Object)) {
  Object object = nullptr;
  check_library(function, create(&object));
  return {object, destroy};
}

/// The factors 1 and 0, in the type that the libraries sum in.
inline const void* library_factor(ScalarType type, int value) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return type == ScalarType::float64 ? static_cast<const void*>(kDoubles + value) : kFloats + value;
}

inline int library_int(const char* function, Index value) {
  if (value > std::numeric_limits<int>::max()) {
    fail(function, "a size or stride is ", value, ", but cuDNN and cuBLAS take less than 2^31");
  }
  return static_cast<int>(value);
}

/// One pass's descriptors, and its deterministic algorithms in the order that cuDNN expects best.
class CudnnPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, const ConvCall& call, bool tf32)
      : handle_(handle),
        x_(own(call.function, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)),
        y_(own(call.function, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)),
        w_(own(call.function, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
        conv_(own(call.function, cudnnCreateConvolutionDescriptor,
                  cudnnDestroyConvolutionDescriptor)) {
    describe(call, tf32);
    auto* const x = x_.get();
    auto* const y = y_.get();
    auto* const w = w_.get();
    if (call.pass == ConvPass::forward) {
      rank<cudnnConvolutionFwdAlgoPerf_t>(call.function, cudnnGetConvolutionForwardAlgorithm_v7,
                                          cudnnGetConvolutionForwardWorkspaceSize, x, w, y);
    } else if (call.pass == ConvPass::grad_input) {
      rank<cudnnConvolutionBwdDataAlgoPerf_t>(
          call.function, cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardDataWorkspaceSize, w, y, x);
    } else {
      rank<cudnnConvolutionBwdFilterAlgoPerf_t>(
          call.function, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
          cudnnGetConvolutionBackwardFilterWorkspaceSize, x, y, w);
    }
  }

  [[nodiscard]] std::size_t bytes() const { return algorithms_.front().bytes; }

  /// Runs the best algorithm that the workspace has room for.
  void run(const ConvCall& call, const Execution& rest) const {
    check_library(call.function, cudnnSetStream(handle_, rest.stream));
    for (const Algorithm& algorithm : algorithms_) {
      if (algorithm.bytes > rest.workspace_bytes) continue;
      return check_library(call.function, enqueue(call, algorithm, rest.workspace));
    }
    fail(call.function, "the workspace leaves cuDNN ", rest.workspace_bytes,
         " bytes, but it must have ", bytes(), " (see conv2d_workspace_bytes)");
  }

 private:
  struct Algorithm {
    int number;
    std::size_t bytes;
  };

  void describe(const ConvCall& call, bool tf32) {
    const char* function = call.function;
    const ScalarType scalar = call.left.type;
    const cudnnDataType_t type = scalar == ScalarType::float32   ? CUDNN_DATA_FLOAT
                                 : scalar == ScalarType::float64 ? CUDNN_DATA_DOUBLE
                                 : scalar == ScalarType::float16 ? CUDNN_DATA_HALF
                                                                 : CUDNN_DATA_BFLOAT16;
    const cudnnTensorFormat_t format =
        library_layout(call) == TensorLayout::nchw ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC;
    const auto narrow = [function](Index value) { return library_int(function, value); };
    const auto check = [function](cudnnStatus_t status) { check_library(function, status); };
    const ConvShape& shape = call.shape;
    for (const auto& [tensor, size] :
         {std::pair(x_.get(), shape.input), {y_.get(), shape.output}}) {
      check(cudnnSetTensor4dDescriptor(tensor, format, type, narrow(size.n), narrow(size.c),
                                       narrow(size.h), narrow(size.w)));
    }
    check(cudnnSetFilter4dDescriptor(w_.get(), type, format, narrow(shape.weight.n),
                                     narrow(shape.weight.c), narrow(shape.weight.h),
                                     narrow(shape.weight.w)));
    check(cudnnSetConvolution2dDescriptor(
        conv_.get(), narrow(shape.padding.h), narrow(shape.padding.w), narrow(shape.stride.h),
        narrow(shape.stride.w), narrow(shape.dilation.h), narrow(shape.dilation.w),
        CUDNN_CROSS_CORRELATION, type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT));
    check(cudnnSetConvolutionGroupCount(conv_.get(), narrow(shape.groups)));
    check(cudnnSetConvolutionMathType(conv_.get(), bytes_of(scalar) == 2 ? CUDNN_TENSOR_OP_MATH
                                                   : type == CUDNN_DATA_FLOAT && !tf32
                                                       ? CUDNN_FMA_MATH
                                                       : CUDNN_DEFAULT_MATH));
  }

  template <class Guess, class Heuristic, class Sizer, class First, class Second, class Result>
  void rank(const char* function, Heuristic heuristic, Sizer sizer, First first, Second second,
            Result result) {
    constexpr int kMostGuesses = 32;
    // Fourier algorithms can ask for many times the memory that the tensors take.
    constexpr std::size_t kMostBytes = std::size_t{2} << 30;
    Guess guesses[kMostGuesses];
    int count = 0;
    check_library(function, heuristic(handle_, first, second, conv_.get(), result, kMostGuesses,
                                      &count, guesses));
    for (int i = 0; i < count; ++i) {
      const Guess& guess = guesses[i];
      std::size_t bytes = 0;
      if (guess.status == CUDNN_STATUS_SUCCESS && guess.determinism == CUDNN_DETERMINISTIC &&
          sizer(handle_, first, second, conv_.get(), result, guess.algo, &bytes) ==
              CUDNN_STATUS_SUCCESS &&
          bytes <= kMostBytes) {
        algorithms_.push_back({guess.algo, bytes});
      }
    }
    if (algorithms_.empty()) check_library(function, CUDNN_STATUS_NOT_SUPPORTED);
  }

  cudnnStatus_t enqueue(const ConvCall& call, const Algorithm& algorithm, void* scratch) const {
    const void* const one = library_factor(call.left.type, 1);
    const void* const zero = library_factor(call.left.type, 0);
    if (call.pass == ConvPass::forward) {
      return cudnnConvolutionForward(handle_, one, x_.get(), call.left.data, w_.get(),
                                     call.right.data, conv_.get(),
                                     static_cast<cudnnConvolutionFwdAlgo_t>(algorithm.number),
                                     scratch, algorithm.bytes, zero, y_.get(), call.result.data);
    }
    if (call.pass == ConvPass::grad_input) {
      return cudnnConvolutionBackwardData(
          handle_, one, w_.get(), call.right.data, y_.get(), call.left.data, conv_.get(),
          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm.number), scratch, algorithm.bytes,
          zero, x_.get(), call.result.data);
    }
    return cudnnConvolutionBackwardFilter(
        handle_, one, x_.get(), call.left.data, y_.get(), call.right.data, conv_.get(),
        static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm.number), scratch, algorithm.bytes,
        zero, w_.get(), call.result.data);
  }

  cudnnHandle_t handle_;
  Owned<cudnnTensorDescriptor_t> x_;
  Owned<cudnnTensorDescriptor_t> y_;
  Owned<cudnnFilterDescriptor_t> w_;
  Owned<cudnnConvolutionDescriptor_t> conv_;
  std::vector<Algorithm> algorithms_;
};

/// The steps that need no handle.
struct OwnKernels {
  template <class... Arguments>
  static void enqueue(const Arguments&... arguments) {
    detail::enqueue(arguments...);
  }
  static constexpr auto choose_workspace_bytes = detail::choose_workspace_bytes;
  static constexpr auto choose = detail::choose;
  static constexpr auto slots_needed = detail::slots_needed;
  static constexpr auto gather_operands = detail::gather_operands;
};

/// The Device of conv_passes.hpp.
class Libraries : public OwnKernels {
 public:
  explicit Libraries(bool tf32)
      : tf32_(tf32),
        cudnn_(own("CudnnBackend", cudnnCreate, cudnnDestroy)),
        cublas_(own("CudnnBackend", cublasCreate, cublasDestroy)) {
    check_library(
        "CudnnBackend",
        cublasSetMathMode(cublas_.get(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  [[nodiscard]] Index library_bytes(const ConvCall& call) {
    constexpr Index kCublasBytes = Index{32} << 20;  // what its manual recommends for Hopper
    return is_matrix_product(call) ? kCublasBytes : static_cast<Index>(plan_for(call)->bytes());
  }

  void multiply(const ConvCall& call, const Execution& rest) {
    const std::optional<GemmForm> form = gemm_form(call);
    if (!form) return plan_for(call)->run(call, rest);
    const char* function = call.function;
    const ScalarType scalar = call.left.type;
    const cudaDataType type = scalar == ScalarType::float32   ? CUDA_R_32F
                              : scalar == ScalarType::float64 ? CUDA_R_64F
                              : scalar == ScalarType::float16 ? CUDA_R_16F
                                                              : CUDA_R_16BF;
    const cublasComputeType_t sums = type == CUDA_R_64F            ? CUBLAS_COMPUTE_64F
                                     : type == CUDA_R_32F && tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                   : CUBLAS_COMPUTE_32F;
    const auto narrow = [function](Index value) { return library_int(function, value); };
    const auto& [m, n, k, a, b, c, c_pitch] = *form;
    // Setting the stream forgets the workspace, so it comes first.
    check_library(function, cublasSetStream(cublas_.get(), rest.stream));
    check_library(function,
                  cublasSetWorkspace(cublas_.get(), rest.workspace, rest.workspace_bytes));
    // cuBLAS is column-major, so it sees every matrix transposed, and computes b^T * a^T.
    check_library(function,
                  cublasGemmEx(cublas_.get(), b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                               a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, narrow(n), narrow(m),
                               narrow(k), library_factor(scalar, 1), b.data, type, narrow(b.pitch),
                               a.data, type, narrow(a.pitch), library_factor(scalar, 0), c, type,
                               narrow(c_pitch), sums, CUBLAS_GEMM_DEFAULT));
  }

 private:
  std::shared_ptr<const CudnnPlan> plan_for(const ConvCall& call) {
    return plans_.find(call, 0,
                       [&] { return std::make_shared<CudnnPlan>(cudnn_.get(), call, tf32_); });
  }

  bool tf32_;
  Owned<cudnnHandle_t> cudnn_;
  Owned<cublasHandle_t> cublas_;
  PlanCache<CudnnPlan> plans_;
};

}  // namespace ksubset::gpu::detail
