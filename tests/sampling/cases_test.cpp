// Inputs that break other samplers, on every back end.

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "sampling/calls.hpp"

namespace ksubset::test {
namespace {

using enum Design;
using testing::DoubleNear;
using testing::Each;
using testing::Pointwise;

constexpr Design kProportional[] = {poisson, systematic, pivotal, conditional_poisson};
constexpr Design kWeighted[] = {topk,       multinomial, successive,          poisson,
                                systematic, pivotal,     conditional_poisson, priority};

class SamplingCases : public OnEverySampler {
 protected:
  static Answer draws(const Matrix& weights, const SampleOptions& options, Index count) {
    return run({weights, options, {11}, SamplingCall::sample, count});
  }

  /// The CPU throws `message`. The GPU sets the status word, and spoils the last row alone.
  static void expect_fault(const Request& request, SampleFault fault, const std::string& message) {
    if (!has_status_word(GetParam())) {
      EXPECT_THAT([&] { run(request); }, testing::ThrowsMessage<std::invalid_argument>(message));
      return;
    }
    const Answer answer = run(request);
    EXPECT_EQ(answer.status, static_cast<int>(fault)) << message;
    if (request.call == SamplingCall::adaptive) return;
    EXPECT_TRUE(std::isnan(answer.probability[(request.rows() - 1) * answer.width])) << message;
    EXPECT_EQ(std::isnan(answer.probability[0]), request.rows() == 1) << message;
    EXPECT_THAT(answer.index, Each(testing::Lt(request.weights.cols())));
  }
};

TEST_P(SamplingCases, CappingSharesTheRestOut) {
  EXPECT_EQ(chances(one_row({100, 1, 1}), {2}), (Doubles{1, 0.5, 0.5}));
  for (const Design design : kProportional) {
    const Answer answer = draws(one_row({100, 1, 1}), {2, design}, 400);
    for (Index r = 0; r < 400; ++r) ASSERT_EQ(answer.row(r)[0], 0) << name(design);
    EXPECT_NEAR(std::ranges::count(answer.index, 1), 200, 50) << name(design);  // 5 sigma
    EXPECT_NEAR(std::ranges::count(answer.index, 2), 200, 50) << name(design);
  }
  Doubles weights(20);
  std::iota(weights.begin(), weights.end(), 1);
  const Doubles found = chances(one_row(weights), {12});
  for (Index i = 0; i < 16; ++i) EXPECT_DOUBLE_EQ(found[i], weights[i] / 17);
  for (Index i = 16; i < 20; ++i) EXPECT_EQ(found[i], 1);
}

TEST_P(SamplingCases, TheFloorIsMixedInBeforeCapping) {
  EXPECT_THAT(chances(one_row({8, 0, 1, 1}), {1, systematic, 0.2}),
              Pointwise(DoubleNear(1e-15), Doubles{0.69, 0.05, 0.13, 0.13}));
  EXPECT_THAT(chances(one_row({8, 0, 1, 1}), {2, systematic, 0.2}),
              Pointwise(DoubleNear(1e-15), Doubles{1, 5. / 31, 13. / 31, 13. / 31}));
  EXPECT_THAT(chances(one_row({8, 0, 1, 1}), {2, systematic, 1}), Each(0.5));
  EXPECT_THAT(chances(one_row({0, 0, 0, 0}), {1, systematic, 0.1}), Each(0.25));
  EXPECT_THAT(chances(one_row({8, 0, 0, 0}), {4, systematic, 0.1}), Each(1));
  EXPECT_EQ(chances(one_row({1e308, 0, 0}), {2, systematic, 5e-324}), (Doubles{1, 0.5, 0.5}));
}

TEST_P(SamplingCases, ZeroWeightsAreNeverDrawn) {
  for (const Design design : kWeighted) {
    EXPECT_THAT(draws(one_row({1, 1, 1, 1, 0, -0.0}), {2, design}, 200).index, Each(testing::Lt(4)))
        << name(design);
    Doubles weights(151936, 0);
    weights[77777] = 6e-8;
    const Answer answer = draws(one_row(weights, ScalarType::float16), {1, design}, 1);
    EXPECT_EQ(answer.row(0), Indices{77777}) << name(design);
    EXPECT_EQ(answer.scale[0], 1) << name(design);
  }
}

TEST_P(SamplingCases, WeightsAtTheEndsOfTheRangeKeepTheirRatios) {
  for (const Matrix& weights :
       {one_row(Doubles(3, 3e38), ScalarType::float32), one_row(Doubles(3, 1e308)),
        one_row(Doubles(3, 1e-45), ScalarType::float32), one_row(Doubles(3, 5e-324))}) {
    EXPECT_THAT(chances(weights, {2}), Each(DoubleNear(2. / 3, 1e-15)));
    for (const Design design : kWeighted) {
      if (design == topk) continue;
      const Answer answer = draws(weights, {1, design}, 300);
      for (Index i = 0; i < 3; ++i) {
        EXPECT_NEAR(std::ranges::count(answer.index, i), 100, 41) << name(design);  // 5 sigma
      }
    }
  }
  EXPECT_EQ(chances(one_row({1e308, 5e-324, 1.5e-323, 1}), {3}), (Doubles{1, 0.25, 0.75, 1}));
  const Doubles tiny = chances(one_row({1e30, 1e30, 1}), {2});
  EXPECT_DOUBLE_EQ(tiny[2], 1e-30);
  EXPECT_EQ(draws(one_row({1e308, 1e-300, 5e-324, 1}), {3, successive}, 1).index,
            (Indices{0, 1, 3}));
}

TEST_P(SamplingCases, BadWeightsAreNamed) {
  for (const Design design : kWeighted) {
    const std::string rule = ", but weights must be finite and at least 0";
    expect_fault({one_row({1, -0.5, 3}), {1, design}}, SampleFault::bad_weight,
                 "sample: weights[1] is -0.5" + rule);
    Doubles row(100, 1);
    for (const auto& [value, text] : {std::pair{kInf, "inf"}, {-kNaN, "nan"}}) {
      row[37] = value;
      expect_fault({{ScalarType::float32, {Doubles(100, 1), row}}, {1, design}},
                   SampleFault::bad_weight, "sample: weights[1, 37] is " + (text + rule));
    }
    if (design == multinomial) continue;
    expect_fault({one_row({1, 10, 3, 0}), {4, design}}, SampleFault::too_few,
                 "sample: k is 4, but only 3 of the 4 weights are positive");
  }
  expect_fault({one_row({0, 0}), {3, multinomial}}, SampleFault::too_few,
               "sample: k is 3, but only 0 of the 2 weights are positive");
  expect_fault({one_row({1, 2}), {2}, {}, SamplingCall::sample, 2, {1, 3}}, SampleFault::bad_count,
               "sample: counts[1] is 3, but must be from 0 to k, 2");
  expect_fault(
      {one_row({1, kNaN}), {1}, {}, SamplingCall::probabilities}, SampleFault::bad_weight,
      "inclusion_probabilities: weights[1] is nan, but weights must be finite and at least 0");
  expect_fault({one_row({1, -1}), {0}, {}, SamplingCall::adaptive}, SampleFault::bad_weight,
               "adaptive_count: weights[1] is -1, but weights must be finite and at least 0");
  expect_fault({one_row({-1, kInf}), {1}, {}, SamplingCall::logits}, SampleFault::bad_weight,
               "sample_logits: logits[1] is inf, but logits must be finite or -inf");
}

TEST_P(SamplingCases, LogitsTakeACountForEachRowAndAllOfTooFew) {
  const Doubles row{-kInf, 900, 0, -kInf, 0};
  const Answer answer = run({one_row(row), {4}, {}, SamplingCall::logits, 4, {0, 1, 2, 4}});
  EXPECT_EQ(answer.status, 0);
  EXPECT_EQ(answer.size, (Indices{0, 1, 2, 3}));
  EXPECT_EQ(answer.row(1), Indices{1});
  EXPECT_NEAR(answer.probability[2 * 4 + 1], 0.5, 1e-12);
  EXPECT_EQ(Indices(answer.index.begin() + 12, answer.index.end()), (Indices{1, 2, 4, -1}));
  EXPECT_EQ(Doubles(answer.scale.begin() + 12, answer.scale.end()), (Doubles{1, 1, 1, 0}));
}

TEST_P(SamplingCases, BadOptionsAreNamed) {
  const auto expect_refusal = [](const Request& request, const char* part) {
    EXPECT_THAT([&] { run(request); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(part)));
  };
  const Matrix weights = one_row({1, 2, 3});
  expect_refusal({weights, {4}}, "k is 4, but must be from 0 to the number of items, 3");
  expect_refusal({weights, {-1, multinomial}}, "k is -1");
  expect_refusal({weights, {1, systematic, kNaN}}, "epsilon is nan");
  expect_refusal({weights, {1, successive}, {}, SamplingCall::probabilities}, "no closed form");
  expect_refusal({weights, {1}, {}, SamplingCall::adaptive, 0, {}, {1.5}}, "share is 1.5");
  expect_refusal({weights, {1}, {}, SamplingCall::sample, 0, {1, 1}}, "counts is 2 x 1");
}

TEST_P(SamplingCases, LenientCallsPadAndPassNaNOn) {
  for (const Design design : kWeighted) {
    const SampleOptions options{.k = 3, .design = design, .lenient = true};
    const Answer spoilt = run({one_row({1, kInf, 2, 3}), options});
    EXPECT_EQ(spoilt.row(0), (Indices{0, 1, 2}));
    EXPECT_TRUE(std::isnan(spoilt.scale[2]));
    EXPECT_EQ(run({one_row({0, 0, 0, 0}), options}).status, 0);
    if (design == multinomial) continue;
    const Answer padded = run({one_row({0, 0, 0, 5, 0}), options});
    EXPECT_EQ(padded.row(0), (Indices{0, 1, 3})) << name(design);
    EXPECT_EQ(padded.scale[2], 1);
  }
  EXPECT_THAT(chances(one_row({0, 0, 0, 0}), {.k = 3, .lenient = true}), Each(0.75));
  EXPECT_EQ(chances(one_row({0, 0, 5, 0}), {.k = 2, .lenient = true}), (Doubles{1, 0, 1, 0}));
}

TEST_P(SamplingCases, ScalesFollowTheTable) {
  const Matrix weights = one_row({1, 3, 3, 1});
  EXPECT_EQ(run({weights, {3, topk}}).index, (Indices{0, 1, 2}));
  EXPECT_THAT(run({weights, {2, topk}}).scale, Each(1));
  EXPECT_EQ(chances(weights, {1, topk}), (Doubles{0, 1, 0, 0}));
  const Matrix unread = one_row({kNaN, -1, 0, kInf});
  EXPECT_EQ(run({unread, {2, first}}).index, (Indices{0, 1}));
  EXPECT_EQ(chances(unread, {2, first}), (Doubles{1, 1, 0, 0}));
  EXPECT_THAT(run({unread, {2, uniform}}).scale, Each(2));
  EXPECT_THAT(run({unread, {8, uniform_replace}}).scale, Each(0.5));
  EXPECT_THAT(run({unread, {8, uniform_replace}}).probability, Each(0.25));
  const Answer many = run({weights, {50, multinomial}});
  for (Index j = 0; j < 50; ++j) {
    EXPECT_EQ(many.probability[j], weights(0, many.index[j]) / 8);
    EXPECT_DOUBLE_EQ(many.scale[j], 8 / (50 * weights(0, many.index[j])));
  }
  EXPECT_THAT(run({weights, {.k = 2, .scaled = false}}).scale, Each(1));
  for (const Design design : kDesigns) {
    EXPECT_EQ(run({weights, {0, design}}).size, Indices{0});
    EXPECT_EQ(run({Matrix(ScalarType::float32, 2, 0), {0, design}}).size, (Indices{0, 0}));
    EXPECT_EQ(run({Matrix(ScalarType::float32, 0, 4), {2, design}}).size, Indices{});
    if (with_replacement(design)) continue;
    const Answer all = run({weights, {4, design}});
    EXPECT_EQ(all.index, (Indices{0, 1, 2, 3})) << name(design);
    EXPECT_THAT(all.scale, Each(1)) << name(design);
  }
}

TEST_P(SamplingCases, RowsWithTheirOwnCountsArePadded) {
  for (const Design design : kDesigns) {
    const Answer answer =
        run({one_row({1, 2, 3, 4}), {3, design}, {}, SamplingCall::sample, 3, {1, 0, 3}});
    if (design != poisson) {
      EXPECT_EQ(answer.size, (Indices{1, 0, 3})) << name(design);
    }
    for (Index j = 0; j < 3 * answer.width; ++j) {
      const bool padding = j % answer.width >= answer.size[j / answer.width];
      EXPECT_EQ(answer.index[j] == -1, padding);
      EXPECT_EQ(answer.scale[j] == 0, padding);
    }
  }
}

TEST_P(SamplingCases, AdaptiveCounts) {
  const auto count = [](const Doubles& weights, const AdaptiveOptions& options) {
    return run({one_row(weights), {0}, {}, SamplingCall::adaptive, 0, {}, options}).size[0];
  };
  EXPECT_EQ(count({1, 1, 1, 1}, {0.9}), 4);
  EXPECT_EQ(count({1, 1, 1, 1}, {0.75}), 3);
  EXPECT_EQ(count(Doubles(10, 0.1), {0.3}), 3);
  EXPECT_EQ(count({0.2, 0.5, 0.3}, {0.8}), 2);
  EXPECT_EQ(count({1, 1e-300, 0}, {1}), 2);
  EXPECT_EQ(count({1e308, 1e308, 1}, {0.6}), 2);
  EXPECT_EQ(count({9, 1, 1}, {0.1, 2}), 2);
  EXPECT_EQ(count({9, 1, 1}, {0.1, 5}), 3);
  EXPECT_EQ(count({9, 1, 1}, {0, 0}), 0);
  EXPECT_EQ(count({0, 0, 0, 0}, {0.5}), 1);
  EXPECT_EQ(count({0, 0, 0, 0}, {0.5, 1, true}), 2);
  EXPECT_EQ(count({9, kNaN, 1}, {0.1, 1, true}), 3);
}

TEST_P(SamplingCases, ConditionalPoissonWorksAtHalfOfThousands) {
  for (const Index n : {1000, 5000}) {
    const Answer answer =
        run({one_row(random_weights(Spread::mild, n, 1)), {n / 2, conditional_poisson}});
    EXPECT_EQ(answer.size[0], n / 2);
    EXPECT_EQ(std::ranges::adjacent_find(answer.index, std::greater_equal{}), answer.index.end());
    EXPECT_THAT(answer.probability, Each(testing::AllOf(testing::Gt(0), testing::Lt(1))));
  }
}

TEST_P(SamplingCases, LogitsOfAnySize) {
  const auto drawn = [](const Doubles& logits, Index k) {
    return run({one_row(logits), {k}, {}, SamplingCall::logits, 20});
  };
  const Answer far = drawn({1e308, -kInf, -1e308, 0, -1e9}, 3);
  for (Index r = 0; r < 20; ++r) EXPECT_EQ(far.row(r), (Indices{0, 3, 4}));
  EXPECT_THAT(far.probability, Each(DoubleNear(1, 1e-14)));
  EXPECT_THAT(drawn({-1e30, -1e30, -1e30, -1e30}, 1).probability, Each(DoubleNear(0.25, 1e-14)));
  EXPECT_THAT(drawn({3, -kInf, 1}, 2).index, Each(testing::Ne(1)));
  EXPECT_THAT(drawn({3, -kInf, 1}, 0).size, Each(0));
}

KSUBSET_ON_SAMPLERS(SamplingCases, "portable", "avx2", "avx512", "device_code", "cuda");

TEST(Sampling, MoreEqualWeightsThanAFloatCanCount) {
  constexpr Index kCount = (1 << 24) + 1;
  Matrix weights(ScalarType::float32, 1, kCount);
  std::fill_n(weights.out().as<float>(), kCount, 0.1F);
  Request request{std::move(weights)};
  for (const Design design : {multinomial, successive, systematic}) {
    request.options = {4, design};
    const Answer answer = ask("threads", request);
    EXPECT_EQ(std::ranges::adjacent_find(answer.index, std::greater_equal{}), answer.index.end());
    EXPECT_LT(answer.index[3], kCount);
    if (design == successive) continue;
    EXPECT_THAT(answer.scale, Each(DoubleNear(kCount / 4.0, 1e-8)));
  }
}

TEST(Sampling, CountsFromRatios) {
  EXPECT_EQ(count_from_ratio(100, 0.29), 29);
  EXPECT_EQ(count_from_ratio(10, 0.01), 1);
  EXPECT_EQ(count_from_ratio(10, 0.01, 0), 0);
  EXPECT_EQ(count_from_ratio(10, 0.2, 50), 10);
  EXPECT_EQ(count_from_ratio(10, 7), 10);
  for (Index n = 1; n < 200; ++n) {
    for (Index k = 1; k <= n; ++k) {
      const double ratio = static_cast<double>(k) / static_cast<double>(n);
      ASSERT_EQ(count_from_ratio(n, ratio), k);
      ASSERT_EQ(count_from_ratio(n, std::nextafter(ratio, 0), 0), k - 1);
    }
  }
  EXPECT_THROW(static_cast<void>(count_from_ratio(10, kNaN)), std::invalid_argument);
}

/// What many samples from one row show of their design.
struct Behaviour {
  std::set<Indices> samples;
  std::set<Index> sizes;
  std::set<std::pair<Index, Index>> pairs;
  bool repeats = false;
  bool probabilities_vary = false;

  explicit Behaviour(const Answer& answer) {
    std::map<Index, double> first_seen;
    for (Index row = 0; row < std::ssize(answer.size); ++row) {
      const Indices items = answer.row(row);
      samples.insert(items);
      sizes.insert(answer.size[row]);
      for (Index j = 0; j < answer.size[row]; ++j) {
        const double probability = answer.probability[row * answer.width + j];
        probabilities_vary |=
            first_seen.emplace(items[j], probability).first->second != probability;
        for (Index i = 0; i < j; ++i) {
          repeats |= items[i] == items[j];
          pairs.emplace(items[i], items[j]);
        }
      }
    }
  }
};

/// What the rule makes the same for every item of a sample, where no probability is capped.
double constant_of(InclusionRule rule, double probability, double weight) {
  if (rule == InclusionRule::proportional || rule == InclusionRule::threshold)
    return probability / weight;
  return rule == InclusionRule::exponential ? -std::log1p(-probability) / weight : probability;
}

TEST(Sampling, DesignsBehaveAsTheirTraitsSay) {
  // The rarest of the 15 pairs that a design can draw is expected over 50 times.
  const Doubles weights = {3, 4, 8, 5, 7, 6};
  for (const Design design : kDesigns) {
    SCOPED_TRACE(name(design));
    const DesignTraits said = traits(design);
    const auto draw = [&](const Doubles& from) {
      return ask("portable", {one_row(from), {2, design}, {3}, SamplingCall::sample, 4000});
    };
    const Answer answer = draw(weights);
    const Behaviour seen(answer);
    EXPECT_EQ(said.fixed_size, seen.sizes == std::set<Index>{2});
    EXPECT_EQ(said.with_replacement, seen.repeats);
    EXPECT_EQ(said.closed_form, !seen.probabilities_vary);
    EXPECT_EQ(said.fixed_scales, !seen.repeats && !seen.probabilities_vary);
    EXPECT_EQ(said.unbiased, seen.samples.size() > 1);
    EXPECT_EQ(said.uses_weights, answer.index != draw({weights.rbegin(), weights.rend()}).index);
    EXPECT_EQ(said.joint == JointProbabilities::none, seen.repeats || seen.probabilities_vary);
    EXPECT_EQ(said.joint == JointProbabilities::products, seen.sizes.size() > 1);
    EXPECT_EQ(said.joint == JointProbabilities::with_zeros, seen.pairs.size() < 15);
    EXPECT_EQ(said.inclusion == InclusionRule::largest,
              (seen.samples == std::set<Indices>{Indices{2, 4}}));
    EXPECT_EQ(said.inclusion == InclusionRule::leading,
              (seen.samples == std::set<Indices>{Indices{0, 1}}));
    for (Index row = 0; row < 20; ++row) {
      const auto constant = [&](Index j) {
        const Index at = row * answer.width + j;
        return constant_of(said.inclusion, answer.probability[at], weights[answer.index[at]]);
      };
      if (said.inclusion == InclusionRule::threshold) {  // Either may be capped.
        const double c = std::max(constant(0), constant(1));
        for (const Index at : {2 * row, 2 * row + 1}) {
          EXPECT_NEAR(answer.probability[at], std::min(c * weights[answer.index[at]], 1.0), 1e-9);
        }
        continue;
      }
      for (Index j = 1; j < answer.size[row]; ++j) EXPECT_NEAR(constant(j), constant(0), 1e-9);
    }
  }
}

TEST(Sampling, DesignsHaveNames) {
  for (const Design design : kDesigns) EXPECT_EQ(design_named(name(design)), design);
  EXPECT_THAT(
      [] { static_cast<void>(design_named("Poisson")); },
      testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("one of topk, first")));
}

}  // namespace
}  // namespace ksubset::test
