#include <numeric>

#include "linalg/conv_fixture.hpp"

namespace ksubset::test {
namespace {

using Values = std::vector<double>;
using Indices = std::vector<std::vector<Index>>;

/// Running sums of each item, to compare their means with a value.
class Means {
 public:
  void add(const Values& values) {
    sums_.resize(values.size());
    squares_.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      sums_[i] += values[i];
      squares_[i] += values[i] * values[i];
    }
    ++count_;
  }

  /// The largest distance in standard errors. Above 5 has a chance of 6e-7 for each item.
  [[nodiscard]] double distance(const Values& expected) const {
    double most = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double mean = sums_[i] / count_;
      const double error = std::sqrt(std::abs(squares_[i] / count_ - mean * mean) / count_);
      most = detail::greater(most, std::abs(mean - expected[i]) / (error + 1e-5));
      if (std::isnan(most)) break;
    }
    return most;
  }

 private:
  Values sums_;
  Values squares_;
  double count_ = 0;
};

class SampledConv : public OnEveryRoute {
 protected:
  Outcome picked(const Layer& layer, Pass pass, const Sampling& sampling, std::uint64_t seed = 0) {
    return route->run(layer.job(pass, layer.blank(pass), sampling, seed));
  }

  double bias_distance(const Layer& layer, Pass pass, const Sampling& sampling,
                       const Values& expected, int draws = 600) {
    Means means;
    for (int seed = 0; seed < draws; ++seed) means.add(layer.run(*route, pass, sampling, seed));
    return means.distance(expected);
  }
};

/// The layer with each slice of the summed axis multiplied by its scale, or by 0.
Layer with_scales(Layer layer, Pass pass, const Outcome& outcome) {
  Tensor& operand = pass == Pass::grad_input ? layer.grad_output : layer.input;
  const Dims shape = operand.shape;
  const Index items = pass == Pass::grad_weight ? shape.n : shape.c / layer.options.groups;
  Values factors(outcome.index.size() * items);
  for (std::size_t group = 0; group < outcome.index.size(); ++group) {
    for (std::size_t slot = 0; slot < outcome.index[group].size(); ++slot) {
      const Index item = outcome.index[group][slot];
      if (item >= 0) factors.at(group * items + item) += outcome.scale[group][slot];
    }
  }
  Values values = operand.values();
  for (Index i = 0; i < shape.count(); ++i) {
    const Index plane = i / (shape.h * shape.w);
    values[i] *= factors[pass == Pass::grad_weight ? plane / shape.c : plane % shape.c];
  }
  operand = Tensor(shape, Storage::nchw, operand.type).assign(values);
  return layer;
}

TEST_P(SampledConv, SumsWhatItSaysItPicked) {
  const Layer layers[] = {
      {{6, 37, 5, 4}, {19, 37, 3, 2}, {{2, 1}, 1}, Storage::nchw},
      {{3, 64, 4, 5}, {112, 64, 3, 2}, {1, {1, 0}}, Storage::nhwc},
      {{2, 32, 3, 5}, {16, 32, 1, 2}, {}, Storage::cropped, ScalarType::float32, Storage::nhwc},
      {{5, 40, 3, 3}, {36, 40, 1, 1}, {}, Storage::nhwc, ScalarType::float32, Storage::nhwc},
      {{4, 27, 5, 5}, {30, 9, 2, 2}, {2, 1, 2, 3}, Storage::cropped, ScalarType::float64},
      {{3, 14, 3, 4}, {10, 14, 2, 2}, {}, Storage::nhwc, ScalarType::float64, Storage::nhwc},
      {{4, 18, 4, 4}, {18, 2, 3, 3}, {1, 1, 1, 9}, Storage::reversed},
      {{4, 11, 4, 4}, {11, 1, 3, 3}, {1, 1, 1, 11}, Storage::nhwc},
      {{4, 17, 2, 13}, {17, 1, 3, 3}, {1, 1, 1, 17}, Storage::nhwc}};
  std::uint64_t seed = 0;
  for (const Layer& layer : layers) {
    for (const Design design : kDesigns) {
      for (const Pass pass : kConvPasses) {
        Sampling sampling{design, 0.5};
        sampling.weights = static_cast<WeightSource>(++seed % 4);
        if (seed % 5 == 0) sampling.share = 0.6;
        const Tensor result = layer.blank(pass);
        const Outcome outcome = route->run(layer.job(pass, result, sampling, seed));
        const Values expected = with_scales(layer, pass, outcome).run(*reference, pass);
        ASSERT_LE(relative_gap(result.values(), expected), 1e-5 + dense_tolerance())
            << name(design) << " pass " << static_cast<int>(pass) << layer.input.shape;
        ASSERT_EQ(result.written(), result.shape.count());
      }
    }
  }
}

TEST_P(SampledConv, IsDenseAtRatioOne) {
  Layer layer({3, 12, 5, 5}, {8, 6, 3, 3}, {1, 1, 1, 2});
  layer.input.assign({0.1, -0.7, 1.3, 0.01, 2.9, -1.1, 0.3});
  for (const Design design : kDesigns) {
    for (const Pass pass : kConvPasses) {
      EXPECT_EQ(layer.run(*route, pass, Sampling{design, 1}), layer.run(*route, pass));
    }
  }
}

TEST_P(SampledConv, HasTheDenseResultAsItsMeanWithGroups) {
  const Layer layer({6, 12, 2, 2}, {12, 6, 2, 1}, {.groups = 2});
  int turn = 0;
  for (const Pass pass : kConvPasses) {
    const Values dense = layer.run(*reference, pass);
    for (const Design design : kDesigns) {
      Sampling sampling{design, 0.5};
      sampling.epsilon = 0.3;
      sampling.weights = static_cast<WeightSource>(turn++ % 4);
      const double distance = bias_distance(layer, pass, sampling, dense, 300);
      EXPECT_EQ(distance < 5, is_unbiased(design)) << name(design) << ' ' << distance;
    }
  }
}

TEST_P(SampledConv, KeepsTheInputGradientsOfGroupsApart) {
  Layer layer({1, 2, 1, 1}, {4, 1, 1, 1}, {.groups = 2});
  layer.weight.assign({1});
  layer.grad_output.assign({10, 9, 1, 2});
  for (const Design design : kDesigns) {
    // At k = 1 the variance of `successive` and `priority` is infinite.
    if (!is_unbiased(design) || !traits(design).closed_form) continue;
    EXPECT_LT(bias_distance(layer, Pass::grad_input, {design, 0.5}, {19, 3}), 5) << name(design);
  }
}

TEST_P(SampledConv, GivesTheBiasForAnEmptyPoissonSample) {
  Layer layer({1, 4, 1, 1}, {1, 4, 1, 1});
  layer.input.assign({1});
  layer.weight.assign({1});
  layer.bias.assign({0.5});
  const Sampling sampling{Design::poisson, 0.25};
  EXPECT_LT(bias_distance(layer, Pass::forward, sampling, {4.5}), 5);
  int empty = 0;
  for (int seed = 0; seed < 40; ++seed) {
    if (picked(layer, Pass::forward, sampling, seed).index[0][0] >= 0) continue;
    ++empty;
    EXPECT_EQ(layer.run(*route, Pass::forward, sampling, seed), Values{0.5});
  }
  EXPECT_GT(empty, 0);
}

TEST_P(SampledConv, GivesTheBiasForOperandsOfZeros) {
  Layer layer({1, 6, 1, 2}, {2, 6, 1, 1});
  layer.input.assign({0});
  layer.weight.assign({0});
  layer.bias.assign({5, 7});
  for (const Design design : kDesigns) {
    for (const double epsilon : {0.0, 0.1}) {
      EXPECT_EQ(layer.run(*route, Pass::forward,
                          Sampling{.design = design, .ratio = 0.5, .epsilon = epsilon}),
                (Values{5, 5, 7, 7}));
    }
  }
}

TEST_P(SampledConv, KeepsFourEqualChannelsForAShareOfNineTenths) {
  Layer layer({1, 4, 1, 1}, {1, 4, 1, 1});
  layer.input.assign({1});
  layer.weight.assign({1});
  EXPECT_EQ(picked(layer, Pass::forward, {.design = Design::topk, .share = 0.9}).index,
            (Indices{{0, 1, 2, 3}}));
}

TEST_P(SampledConv, RanksChannelsOfExtremeSizes) {
  Layer layer({1, 4, 1, 1}, {1, 4, 1, 1});
  layer.bias.assign({0});
  layer.input.assign({1e20});
  layer.weight.assign({1e-20});
  EXPECT_NEAR(layer.run(*route, Pass::forward, Sampling{Design::systematic, 0.5})[0], 4, 1e-5);
  layer.input.assign({1e-26, 1e-26, 1e-24, 1e-24});
  layer.weight.assign({1});
  EXPECT_EQ(picked(layer, Pass::forward, {Design::topk, 0.5}).index, (Indices{{2, 3}}));
}

TEST_P(SampledConv, WeighsALargeFloat16Input) {
  Layer layer({32, 64, 32, 32}, {1, 64, 1, 1}, {}, Storage::nchw, ScalarType::float16);
  layer.input.assign({2});
  layer.weight.assign({1});
  layer.bias.assign({0});
  const Tensor result = layer.blank(Pass::forward);
  const Outcome outcome = route->run(layer.job(Pass::forward, result, Sampling{.ratio = 0.5}));
  ASSERT_EQ(outcome.scale[0].size(), 32U);
  for (const double scale : outcome.scale[0]) EXPECT_NEAR(1 / scale, 0.5, 1e-6);
  EXPECT_EQ(result.values(), Values(result.shape.count(), 128));
}

TEST_P(SampledConv, ScalesAFloat16InputThatIsNearItsLargestValue) {
  const auto half = ScalarType::float16;
  const Tensor a = Tensor({1, 1, 1, 4}, Storage::nchw, half).assign({4e4, 4e4, 4e4, 4e4});
  const Tensor b = Tensor({1, 1, 4, 8}, Storage::nchw, half).assign(Values(32, 1e-3));
  const Tensor product({1, 1, 1, 8}, Storage::nchw, half);
  route->run({.pass = Pass::matmul,
              .left = a,
              .right = b,
              .result = product,
              .sampling = Sampling{.ratio = 0.5}});
  EXPECT_EQ(product.values(), Values(8, 160.125));
}

TEST_P(SampledConv, NeitherOverflowsNorFlushesAnOperand) {
  struct Ends {
    ScalarType type;
    double large;
    double small;
    double tolerance;
  };
  constexpr Ends kEnds[] = {{ScalarType::float16, 65504, 0x1p-14, 2e-3},
                            {ScalarType::bfloat16, 0x1.fep127, 0x1p-126, 2e-2},
                            {ScalarType::float32, 0x1.fffffep127, 0x1p-126, 1e-5},
                            {ScalarType::float64, 0x1.fp1023, 0x1p-1022, 1e-12}};
  std::uint64_t seed = 0;
  for (const auto [type, large, small, tolerance] : kEnds) {
    for (const Pass pass : kConvPasses) {
      // Each slice of the summed axis is large in one operand and small in the other.
      Layer layer({8, 8, 1, 2}, {8, 8, 1, 1}, {}, Storage::nhwc, type);
      layer.bias.assign(Values(8, 0));
      const auto fill = [&](const Tensor& tensor, int axis, double even, double odd) {
        for (Index i = 0; i < tensor.shape.count(); ++i) {
          const Dims at{i % 8, i / 8 % 8, 0, i / 64};
          tensor.set(at.n, at.c, at.h, at.w, at[axis] % 2 == 0 ? even : odd);
        }
      };
      fill(pass == Pass::grad_input ? layer.grad_output : layer.input,
           pass == Pass::grad_weight ? 0 : 1, large, small);
      fill(pass == Pass::grad_weight ? layer.grad_output : layer.weight,
           pass == Pass::forward ? 1 : 0, small, large);
      for (const Design design : kDesigns) {
        Sampling sampling{design, 0.5};
        if (detail::bytes_of(type) == 2) sampling.weights = static_cast<WeightSource>(seed % 4);
        const Tensor result = layer.blank(pass);
        const Outcome outcome = route->run(layer.job(pass, result, sampling, ++seed));
        const double scales =
            std::accumulate(outcome.scale[0].begin(), outcome.scale[0].end(), 0.0);
        const Values expected(result.shape.count(),
                              large * small * scales * (pass == Pass::grad_weight ? 2 : 1));
        EXPECT_LE(relative_gap(result.values(), expected), tolerance)
            << name(design) << ' ' << detail::type_name(type) << " pass " << static_cast<int>(pass);
      }
    }
  }
}

TEST_P(SampledConv, GivesNoWeightToPixelsThatAreNeverRead) {
  Layer layer({1, 2, 2, 2}, {1, 2, 1, 1}, {.stride = 2});
  layer.input.assign({1, 1000, 1000, 1000, 2, 0, 0, 0});
  layer.weight.assign({1});
  EXPECT_EQ(picked(layer, Pass::forward, {Design::topk, 0.5}).index, (Indices{{1}}));
}

TEST_P(SampledConv, DoesNotDependOnTheStorage) {
  const auto run = [&](Storage storage, Pass pass) {
    const Layer layer({4, 20, 5, 6}, {12, 10, 3, 3}, {2, 1, 1, 2}, storage, ScalarType::float64,
                      storage);
    const Tensor result = layer.blank(pass);
    Job job = layer.job(pass, result, Sampling{.ratio = 0.5}, 7);
    job.bias = {};
    route->run(job);
    return result.values();
  };
  for (const Pass pass : kConvPasses) {
    for (const Storage storage : {Storage::nhwc, Storage::cropped, Storage::reversed}) {
      EXPECT_LE(relative_gap(run(storage, pass), run(Storage::nchw, pass)), 1e-12);
    }
  }
}

TEST_P(SampledConv, PassesOnValuesThatAreNotFinite) {
  for (const double value : {detail::kInf, detail::kNaN}) {
    const Layer layer({4, 8, 2, 2}, {8, 8, 1, 1});
    layer.input.set(3, 7, 1, 1, value);
    layer.grad_output.set(3, 7, 1, 1, value);
    for (const Design design : kDesigns) {
      for (const Pass pass : kConvPasses) {
        const Values result = layer.run(*route, pass, Sampling{design, 0.25});
        EXPECT_FALSE(std::isfinite(std::accumulate(result.begin(), result.end(), 0.0)))
            << name(design);
      }
    }
  }
}

TEST_P(SampledConv, TakesEmptyTensors) {
  for (const Layer& layer : {Layer({0, 4, 2, 2}, {4, 4, 1, 1}), Layer({2, 0, 2, 2}, {4, 0, 1, 1}),
                             Layer({2, 4, 2, 2}, {0, 4, 1, 1})}) {
    for (const Pass pass : kConvPasses) {
      for (const Sampling& sampling : {Sampling{.ratio = 0.5}, Sampling{.share = 0.5}}) {
        EXPECT_EQ(layer.run(*route, pass, sampling), layer.run(*reference, pass));
      }
    }
  }
}

/// A 12 x 12 by 12 x 3 product whose items differ in size. They are orthogonal, or else all alike.
struct MatrixProblem {
  Tensor a{{1, 1, 12, 12}};
  Tensor b{{1, 1, 12, 3}};
  Tensor product{{1, 1, 12, 3}};
  Values exact;

  explicit MatrixProblem(bool orthogonal) {
    b.assign({1, 2, 1, 3, 1});
    a.assign({0});
    for (Index row = 0; row < 12; ++row) {
      for (Index item = 0; item < 12; ++item) {
        const auto size = static_cast<double>(1 + item * 7 % 5 + (item == 4 ? 20 : 0));
        if (!orthogonal || row == item) a.set(0, 0, row, item, row % 5 == item ? 2 * size : size);
      }
    }
    make_route("reference")->run({Pass::matmul, a, b, product});
    exact = product.values();
  }

  [[nodiscard]] Job job(const Sampling& sampling, std::uint64_t seed = 0) const {
    return {Pass::matmul, a, b, product, {}, {}, sampling, {seed}, true};
  }

  [[nodiscard]] Means squared_errors(Route& route, const Sampling& sampling) const {
    Means means;
    for (int seed = 0; seed < 1000; ++seed) {
      route.run(job(sampling, seed));
      double sum = 0;
      for (Index i = 0; i < 36; ++i) sum += std::pow(product.get(0, 0, i / 3, i % 3) - exact[i], 2);
      means.add({sum});
    }
    return means;
  }
};

std::vector<Sampling> samplings_of(Design design) {
  return {{design, 0.5},
          {.design = design, .share = 0.8, .epsilon = 0},
          {.design = design, .ratio = 0.5, .weights = WeightSource::weight, .scaled = false}};
}

TEST_P(SampledConv, PredictsTheErrorOfAMatrixProduct) {
  const MatrixProblem problem(true);
  for (const Design design : kDesigns) {
    const Sampling sampling{design, 0.5};
    const double predicted = route->run(problem.job(sampling)).expected_error;
    EXPECT_LT(problem.squared_errors(*route, sampling).distance({predicted * predicted}), 5)
        << name(design);
    EXPECT_EQ(route->run(problem.job({design, 1})).expected_error, 0);
    if (!traits(design).closed_form) continue;
    for (const Sampling& other : samplings_of(design)) {
      const double exact = exact_error(problem.job(other));
      EXPECT_NEAR(route->run(problem.job(other)).expected_error, exact, 1e-5 * exact)
          << name(design);
    }
  }
}

KSUBSET_ON_EVERY_ROUTE(SampledConv);

TEST(MatmulError, IsExactWhereItemsAreAlike) {
  const MatrixProblem problem(false);
  const auto route = make_route("best");
  for (const Design design : kDesigns) {
    if (!traits(design).closed_form) {
      EXPECT_THROW(exact_error(problem.job({design, 0.5})), std::invalid_argument);
      continue;
    }
    for (const Sampling& sampling : samplings_of(design)) {
      const double predicted = exact_error(problem.job(sampling));
      const Means measured = problem.squared_errors(*route, sampling);
      EXPECT_LT(measured.distance({predicted * predicted}), 5) << name(design);
    }
  }
}

}  // namespace
}  // namespace ksubset::test
