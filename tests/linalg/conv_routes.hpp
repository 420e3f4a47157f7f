#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ksubset/core/executor.hpp"
#include "ksubset/core/random.hpp"
#include "ksubset/linalg/conv_shape.hpp"
#include "ksubset/linalg/sampling.hpp"

// Every way to run a product behind one interface, so that the kernels are compiled once.

namespace ksubset::test {

enum class Pass : std::uint8_t { forward, grad_input, grad_weight, grad_bias, matmul };

/// The operands come in the order of the public function's. A matrix is (1, 1, rows, columns), and
/// a bias or its gradient (1, 1, filters, 1).
struct Job {
  Pass pass = Pass::forward;
  InputTensor left{};
  InputTensor right{};
  OutputTensor result{};
  ConvOptions options{};
  InputTensor bias{};
  std::optional<Sampling> sampling{};
  RandomState random{};
  bool wants_error = false;
};

struct Outcome {
  std::vector<std::vector<Index>> index;
  std::vector<std::vector<double>> scale;
  double expected_error = 0;
};

class Route {
 public:
  virtual ~Route() = default;
  /// The tensors are in host memory.
  virtual Outcome run(const Job& job, Executor* executor = nullptr) = 0;
};

/// A Path's name for DirectBackend, "reference", "eigen", "dnnl", "cuda", or "device_code" for the
/// GPU's own code run on the host. Null if this build or machine lacks it.
std::unique_ptr<Route> make_route(const std::string& name);

/// sampled_matmul_error of a job's operands.
double exact_error(const Job& job);

template <class Void>
detail::AnyView<Void> as_matrix(const detail::AnyTensor<Void>& tensor) {
  detail::AnyView<Void> matrix = tensor.elements();
  static_cast<detail::Layout&>(matrix) = {tensor.shape.h, tensor.shape.w, tensor.strides.h,
                                          tensor.strides.w};
  return matrix;
}

/// How a test's tensor lies in memory. The last two have gaps, and `reversed` negative strides.
enum class Storage : std::uint8_t { nchw, nhwc, cropped, reversed };

/// A tensor that owns its memory. Until they are written, its items and its gaps are NaN.
class Tensor : public OutputTensor {
 public:
  explicit Tensor(const Dims& sizes, Storage storage = Storage::nchw,
                  detail::ScalarType scalar = detail::ScalarType::float32);

  /// In N, C, H, W order.
  Tensor& assign(const std::vector<double>& items);
  /// Whole numbers from -3 to 3, whose sums are exact in any order.
  Tensor& randomise(std::uint64_t seed);
  [[nodiscard]] std::vector<double> values() const;
  /// The items and gaps that are not NaN.
  [[nodiscard]] Index written() const;

 private:
  std::shared_ptr<std::vector<std::byte>> memory_;
};

}  // namespace ksubset::test
