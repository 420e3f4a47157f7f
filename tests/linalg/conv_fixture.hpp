#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "linalg/conv_routes.hpp"

namespace ksubset::test {

using detail::ScalarType;

inline constexpr Pass kConvPasses[] = {Pass::forward, Pass::grad_input, Pass::grad_weight};

/// The tensors of one convolution, filled at random.
struct Layer {
  ConvOptions options;
  Storage storage;
  Tensor input, weight, bias, grad_output;

  Layer(const Dims& images, const Dims& filters, const ConvOptions& conv = {},
        Storage order = Storage::nchw, ScalarType type = ScalarType::float32,
        Storage weight_order = Storage::nchw)
      : options(conv),
        storage(order),
        input(Tensor(images, order, type).randomise(1)),
        weight(Tensor(filters, weight_order, type).randomise(2)),
        bias(Tensor({1, 1, filters.n, 1}, weight_order, type).randomise(3)),
        grad_output(Tensor(conv2d_output_shape(images, filters, conv), order, type).randomise(4)) {}

  [[nodiscard]] Tensor blank(Pass pass) const {
    const Tensor& like = pass == Pass::forward       ? grad_output
                         : pass == Pass::grad_input  ? input
                         : pass == Pass::grad_weight ? weight
                                                     : bias;
    return Tensor(like.shape, storage, like.type);
  }

  [[nodiscard]] Job job(Pass pass, const Tensor& result,
                        const std::optional<Sampling>& sampling = {},
                        std::uint64_t seed = 0) const {
    const bool from_input = pass == Pass::forward || pass == Pass::grad_weight;
    return {pass,
            from_input ? input : grad_output,
            pass == Pass::grad_weight ? grad_output : weight,
            result,
            options,
            bias,
            sampling,
            {seed}};
  }

  std::vector<double> run(Route& route, Pass pass, const std::optional<Sampling>& sampling = {},
                          std::uint64_t seed = 0, Executor* executor = nullptr) const {
    const Tensor result = blank(pass);
    route.run(job(pass, result, sampling, seed), executor);
    return result.values();
  }
};

/// The largest difference, over the largest expected size. NaN if any item is.
inline double relative_gap(const std::vector<double>& actual, const std::vector<double>& expected) {
  double gap = 0;
  double size = 1e-300;
  const double* const first = actual.data();
  const double* const second = expected.data();
  for (std::size_t i = 0, count = expected.size(); i < count; ++i) {
    const double difference = std::abs(first[i] - second[i]);
    if (std::isnan(difference)) return difference;
    gap = difference > gap ? difference : gap;
    size = std::abs(second[i]) > size ? std::abs(second[i]) : size;
  }
  return gap / size;
}

class OnEveryRoute : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    route = make_route(GetParam());
    if (route == nullptr) GTEST_SKIP() << GetParam() << " is not available here";
  }

  /// Sums of small whole numbers are exact, except in cuDNN's Winograd and Fourier algorithms.
  static double dense_tolerance() { return std::string(GetParam()) == "cuda" ? 1e-4 : 0; }

  std::unique_ptr<Route> route;
  std::unique_ptr<Route> reference = make_route("reference");
};

#define KSUBSET_ON_EVERY_ROUTE(Suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(Route, Suite,                                                     \
                           testing::Values("general", "portable", "avx2", "avx512", "eigen", \
                                           "dnnl", "device_code", "cuda"),                   \
                           [](const auto& given) { return std::string(given.param); })

}  // namespace ksubset::test
