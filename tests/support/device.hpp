#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <vector>

#include "ksubset/core/config.hpp"

namespace ksubset::test {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

/// Device memory of exactly this size, so that compute-sanitizer sees any overrun.
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t count) : size_(count) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)));
    data_.reset(static_cast<T*>(memory));
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) { write(values); }

  [[nodiscard]] T* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  void write(const std::vector<T>& values) {
    check(cudaMemcpy(data(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    check(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  struct Free {
    void operator()(T* memory) const { cudaFree(memory); }
  };

  std::unique_ptr<T, Free> data_;
  std::size_t size_;
};

/// What `enqueue(stream)` does, captured. Capture fails if it allocates or synchronises.
class Graph {
 public:
  template <class Enqueue>
  explicit Graph(Enqueue enqueue) {
    check(cudaStreamCreate(&stream_));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&stop_));
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    try {
      enqueue(stream_);
    } catch (...) {
      // A capture that is left open would fail every later allocation in the process.
      cudaStreamEndCapture(stream_, &graph_);
      release();
      throw;
    }
    check(cudaStreamEndCapture(stream_, &graph_));
    check(cudaGraphInstantiate(&executable_, graph_, 0));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { release(); }

  /// Replays it `count` times in a row, and waits.
  double seconds_each(int count) {
    check(cudaEventRecord(start_, stream_));
    for (int i = 0; i < count; ++i) check(cudaGraphLaunch(executable_, stream_));
    check(cudaEventRecord(stop_, stream_));
    check(cudaEventSynchronize(stop_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, stop_));
    return 1e-3 * milliseconds / count;
  }

 private:
  void release() {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
    cudaEventDestroy(stop_);
    cudaEventDestroy(start_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace ksubset::test
