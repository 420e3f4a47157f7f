#include <cuda_runtime_api.h>

#include <ksubset/cuda/ksubset.hpp>
#include <stdexcept>

#include "cli/backend.hpp"
#include "io/error.hpp"

namespace ksubset::cli {
namespace {

void check(cudaError_t status, const char* problem) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      io::concat("--device cuda: ", problem, " (", cudaGetErrorString(status), ")"));
}

/// Device memory that grows to the largest block.
class DeviceBuffer {
 public:
  template <class T>
  T* reserve(Index count) {
    const std::size_t bytes = count * sizeof(T);
    if (bytes > bytes_) {
      memory_.reset();
      void* memory = nullptr;
      check(cudaMalloc(&memory, bytes), "cannot allocate");
      memory_.reset(memory);
      bytes_ = bytes;
    }
    return static_cast<T*>(memory_.get());
  }

  template <class T>
  const T* upload(const T* from, Index count) {
    T* to = reserve<T>(count);
    check(cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyHostToDevice),
          "cannot copy to the GPU");
    return to;
  }

  template <class T>
  void download(T* to, Index count) const {
    check(cudaMemcpy(to, memory_.get(), count * sizeof(T), cudaMemcpyDeviceToHost),
          "the loss failed");
  }

 private:
  struct Free {
    void operator()(void* memory) const { cudaFree(memory); }
  };

  std::unique_ptr<void, Free> memory_;
  std::size_t bytes_ = 0;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const LossOptions& options, Executor& executor)
      : options_(options), executor_(executor) {
    // This also starts the runtime's threads now, while the caller holds signals back.
    check(cudaFree(nullptr), "no usable GPU");
  }

  [[nodiscard]] Index block_bytes() const override { return Index{32} << 20; }
  void run(const LossBlock<float>& block) override { solve(block); }
  void run(const LossBlock<double>& block) override { solve(block); }

 private:
  template <class T>
  void solve(const LossBlock<T>& block) {
    const Index rows = block.scores.rows;
    const Index classes = block.scores.cols;
    const bool with_gradient = block.gradient.data != nullptr;
    const MatrixView<const T> scores(scores_.upload(block.scores.data, rows * classes), rows,
                                     classes);
    const VectorView<const Index> target(target_.upload(block.target.data, rows), rows);
    LossOutputs<T> outputs{.per_row = VectorView<double>(loss_.reserve<double>(rows), rows)};
    if (with_gradient) outputs.gradient = {gradient_.reserve<T>(rows * classes), rows, classes};
    const std::size_t bytes = gpu::workspace_bytes(rows, classes, options_.k);
    const gpu::Execution execution{workspace_.reserve<char>(static_cast<Index>(bytes)), bytes,
                                   nullptr};

    gpu::topk_loss(scores, target, options_, AnyOutput{}, outputs, execution);
    rank_on_cpu(block, executor_);  // While the GPU works.
    loss_.download(block.loss.data, rows);
    if (with_gradient) gradient_.download(block.gradient.data, rows * classes);
  }

  LossOptions options_;
  Executor& executor_;
  DeviceBuffer scores_;
  DeviceBuffer target_;
  DeviceBuffer loss_;
  DeviceBuffer gradient_;
  DeviceBuffer workspace_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const LossOptions& options, Executor& executor) {
  return std::make_unique<CudaBackend>(options, executor);
}

}  // namespace ksubset::cli
