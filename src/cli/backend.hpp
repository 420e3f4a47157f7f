#pragma once

#include <memory>

#include "ksubset/loss/options.hpp"

namespace ksubset {
class Executor;
}

namespace ksubset::cli {

/// A block of contiguous rows in host memory, and where its results go.
template <class T>
struct LossBlock {
  MatrixView<const T> scores;
  VectorView<const Index> target;
  VectorView<double> loss;
  /// As label_rank gives it.
  VectorView<Index> rank;
  /// Of each row's own loss. Empty if it is not wanted.
  MatrixView<T> gradient;
};

/// The device that works out the loss.
class Backend {
 public:
  virtual ~Backend() = default;

  /// How many bytes of scores it is best given at a time.
  [[nodiscard]] virtual Index block_bytes() const = 0;
  virtual void run(const LossBlock<float>& block) = 0;
  virtual void run(const LossBlock<double>& block) = 0;
};

/// `options.reduction` must be none.
std::unique_ptr<Backend> make_cpu_backend(const LossOptions& options, Executor& executor);
/// Exists only in a build with CUDA. Throws std::runtime_error if there is no GPU.
std::unique_ptr<Backend> make_cuda_backend(const LossOptions& options, Executor& executor);

/// label_rank, compiled once for both backends.
template <class T>
void rank_on_cpu(const LossBlock<T>& block, Executor& executor);

}  // namespace ksubset::cli
