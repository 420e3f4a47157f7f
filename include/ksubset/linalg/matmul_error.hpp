#pragma once

#include <cmath>
#include <vector>

#include "ksubset/linalg/sampled.hpp"
#include "ksubset/sampling/joint.hpp"

namespace ksubset {
namespace detail {

/// The inner products between the slices of a matrix along axis 1, over `unit` squared.
struct Gram {
  std::vector<double> products;
  double unit = 0;

  Gram(const InputTensor& x, const Execution& execution) : products(x.shape.c * x.shape.c) {
    const Index items = x.shape.c;
    const Index length = x.shape.n * x.shape.w;
    std::vector<double> copy(items * length);
    convert_tensor(x, {copy.data(), x.shape, Dims{x.shape.w, length, 0, 1}});
    for (const double value : copy) unit = greater(std::abs(value), unit);
    for (double& value : copy) value /= unit > 0 ? unit : 1;
    matmul(MatrixView(copy.data(), items, length),
           MatrixView(copy.data(), length, items, 1, length),
           MatrixView(products.data(), items, items), execution);
  }
};

}  // namespace detail

/// The root of the expected squared Frobenius error of sampled_matmul, exactly: with X_i an item's
/// scale, or 0 if it is not drawn, the sum over i and j of E (X_i - 1)(X_j - 1) <a_i, a_j> <b_i,
/// b_j>. For K items it allocates K x K matrices, and costs more than the dense product does.
/// `successive` and `priority` have no such formula, and are refused.
[[nodiscard]] inline double sampled_matmul_error(const AnyInput& a, const AnyInput& b,
                                                 const Sampling& sampling,
                                                 const Execution& execution = {}) {
  using namespace detail;
  const char* function = "sampled_matmul_error";
  if (!traits(sampling.design).closed_form) {
    fail(function, "design is ", name(sampling.design), ", whose error has no closed form");
  }
  const ConvCall call = matmul_operands(function, a, b);
  const SampledPass pass(call, sampling, {}, nullptr, execution);
  const ProductDraw draw(product_of(call), pass.choice(), sampling);
  const Index n = a.cols;
  SampleOptions options = draw.options(sampling);
  if (draw.adaptive && !draw.all) options.k = options.counts[0];
  if (draw.all || options.k == n) return 0;

  // The mean count of each item, and of each pair's product.
  const bool repeats = with_replacement(sampling.design);
  const auto k = static_cast<double>(options.k);
  std::vector<double> means(n);
  std::vector<double> pairs(repeats ? 0 : n * n);
  inclusion_probabilities(draw.weights(), options, means, execution);
  if (repeats) {
    for (double& mean : means) mean *= k;
  } else {
    joint_probabilities(draw.weights(), options, MatrixView(pairs.data(), n, n), {}, execution);
  }
  const auto scale = [&](Index i) { return sampling.scaled && means[i] > 0 ? 1 / means[i] : 1; };

  const Gram left(call.left, execution);
  const Gram right(call.right, execution);
  double sum = 0;
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < n; ++j) {
      const double both =
          repeats ? means[i] * means[j] * (1 - 1 / greater(k, 1.0)) + (i == j ? means[i] : 0)
                  : pairs[i * n + j];
      const double misses =
          scale(i) * both * scale(j) - scale(i) * means[i] - scale(j) * means[j] + 1;
      sum += misses * left.products[i * n + j] * right.products[i * n + j];
    }
  }
  return left.unit * right.unit * std::sqrt(greater(0.0, sum));
}

}  // namespace ksubset
