// Seeded statistical tests. Each rejects a right sampler with a chance below 1e-6, and the last
// shows that they do reject one that is wrong by 3%.

#include <gmock/gmock.h>

#include <bit>
#include <numeric>

#include "sampling/calls.hpp"

namespace ksubset::test {
namespace {

/// A normal variable is this far from its mean less than once in 2.6e7 times, which leaves room for
/// the 21 comparisons that one check makes at most.
constexpr double kSigmas = 5.5;
constexpr Index kDraws = 100000;
const Doubles kTille{0.07, 0.17, 0.41, 0.61, 0.83, 0.91};  // Sampling Algorithms, 2006
constexpr Index kItems = 6;
constexpr unsigned kSubsets = 1U << kItems;

/// How often each subset, as a bit mask, was drawn.
Doubles subset_counts(const Answer& answer) {
  Doubles counts(kSubsets, 0);
  const Index* item = answer.index.data();
  for (std::size_t r = 0; r < answer.size.size(); ++r) {
    unsigned subset = 0;
    for (Index j = 0; j < answer.width; ++j, ++item) subset |= *item >= 0 ? 1U << *item : 0;
    ++counts[subset];
  }
  return counts;
}

/// The chance that items i and j are both drawn, at [kItems * i + j].
Doubles pair_chances(const Doubles& subsets) {
  Doubles pairs(kItems * kItems, 0);
  for (unsigned subset = 0; subset < kSubsets; ++subset) {
    for (Index ij = 0; ij < kItems * kItems; ++ij) {
      if ((subset >> (ij / kItems) & subset >> (ij % kItems) & 1U) != 0)
        pairs[ij] += subsets[subset];
    }
  }
  return pairs;
}

/// Pearson's statistic as a normal variable, after Wilson and Hilferty. It is infinite if an
/// impossible subset was drawn.
double distribution_sigmas(const Doubles& counts, const Doubles& chances) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0.0);
  double statistic = 0;
  double freedom = -1;
  for (unsigned subset = 0; subset < kSubsets; ++subset) {
    const double expected = draws * chances[subset];
    if (expected < 1e-6 && counts[subset] > 0) return kInf;
    if (expected < 1e-6) continue;
    statistic += (counts[subset] - expected) * (counts[subset] - expected) / expected;
    ++freedom;
  }
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - 1 + variance) / std::sqrt(variance);
}

/// The furthest that a mean over the draws is from what is expected, in its own standard errors.
/// An item adds its scale, or with `counted`, 1 each time that it is drawn.
double mean_sigmas(const Answer& answer, const Doubles& expected, bool counted) {
  Doubles sums(kItems, 0);
  Doubles squares(kItems, 0);
  const Index* index = answer.index.data();
  const double* scale = answer.scale.data();
  const Index draws = std::ssize(answer.size);
  for (Index r = 0; r < draws; ++r) {
    double own[kItems]{};
    for (Index j = 0; j < answer.width; ++j, ++index, ++scale) {
      if (*index >= 0) own[*index] += counted ? 1 : *scale;
    }
    for (Index i = 0; i < kItems; ++i) {
      sums[i] += own[i];
      squares[i] += own[i] * own[i];
    }
  }
  double worst = 0;
  const auto count = static_cast<double>(draws);
  for (Index i = 0; i < kItems; ++i) {
    const double mean = sums[i] / count;
    const double error = std::sqrt((squares[i] / count - mean * mean) / count);
    worst = std::max(worst, std::abs(mean - expected[i]) / std::max(error, 1e-15));
  }
  return worst;
}

// Each design's distribution over the subsets, straight from its definition.

Doubles of_trials(const Doubles& odds, int size) {
  Doubles chances(kSubsets, 0);
  for (unsigned subset = 0; subset < kSubsets; ++subset) {
    if (size >= 0 && std::popcount(subset) != size) continue;
    chances[subset] = 1;
    for (Index i = 0; i < kItems; ++i) chances[subset] *= (subset >> i & 1U) != 0 ? odds[i] : 1;
  }
  const double total = std::accumulate(chances.begin(), chances.end(), 0.0);
  for (double& chance : chances) chance /= total;
  return chances;
}

Doubles of_most_entropy(const Doubles& pi, int size) {
  Doubles odds(kItems, 1);
  for (int round = 0; round < 600; ++round) {  // One item at a time, each made exact.
    const Index i = round % kItems;
    const double now = pair_chances(of_trials(odds, size))[i * (kItems + 1)];
    odds[i] *= pi[i] / (1 - pi[i]) * (1 - now) / now;
  }
  return of_trials(odds, size);
}

Doubles of_draws(const Doubles& weights, int size, bool replace) {
  Doubles chances(kSubsets, 0);
  chances[0] = 1;
  for (int draw = 0; draw < size; ++draw) {
    Doubles next(kSubsets, 0);
    for (unsigned subset = 0; subset < kSubsets; ++subset) {
      const auto weight = [&](Index i) {
        return replace || (subset >> i & 1U) == 0 ? weights[i] : 0;
      };
      double total = 0;
      for (Index i = 0; i < kItems; ++i) total += weight(i);
      for (Index i = 0; i < kItems && total > 0; ++i)
        next[subset | 1U << i] += chances[subset] * weight(i) / total;
    }
    chances = next;
  }
  return chances;
}

/// The times u / weight of a subset's items all come before the others'.
Doubles of_priorities(const Doubles& weights, int size) {
  constexpr int kSteps = 4000;
  const double step = 1 / *std::min_element(weights.begin(), weights.end()) / kSteps;
  Doubles chances(kSubsets, 0);
  for (unsigned subset = 0; subset < kSubsets; ++subset) {
    const auto all = [&](unsigned inside, double steps) {
      double chance = 1;
      for (Index i = 0; i < kItems; ++i) {
        const double arrived = std::min(weights[i] * steps * step, 1.0);
        if ((subset >> i & 1U) == inside) chance *= inside != 0 ? arrived : 1 - arrived;
      }
      return chance;
    };
    for (int t = 0; t < kSteps && std::popcount(subset) == size; ++t) {
      chances[subset] += (all(1, t + 1) - all(1, t)) * all(0, t + 0.5);
    }
  }
  return chances;
}

/// For chances that are whole hundredths.
Doubles of_spaced_points(const Doubles& pi) {
  Doubles chances(kSubsets, 0);
  for (int start = 0; start < 100; ++start) {
    unsigned subset = 0;
    double reach = -(start + 0.5) / 100;
    for (Index i = 0; i < kItems; reach += pi[i++]) {
      if (std::floor(reach + pi[i]) > std::floor(reach)) subset |= 1U << i;
    }
    chances[subset] += 0.01;
  }
  return chances;
}

/// Deville and Tille's duels: the holder of what is left meets each item in turn.
void add_duels(const Doubles& pi, Index next, Index holder, double left, unsigned taken,
               double chance, Doubles& chances) {
  if (next == kItems) {
    chances[left > 0.5 ? taken | 1U << holder : taken] += chance;
    return;
  }
  const double both = left + pi[next];
  if (both < 1) {
    add_duels(pi, next + 1, holder, both, taken, chance * left / both, chances);
    add_duels(pi, next + 1, next, both, taken, chance * pi[next] / both, chances);
  } else {
    add_duels(pi, next + 1, next, both - 1, taken | 1U << holder,
              chance * (1 - pi[next]) / (2 - both), chances);
    add_duels(pi, next + 1, holder, both - 1, taken | 1U << next, chance * (1 - left) / (2 - both),
              chances);
  }
}

Doubles distribution(Design design, const Doubles& pi, int size) {
  const Doubles equal(kItems, 1);
  Doubles other(kSubsets, 0);
  switch (design) {
    case Design::uniform:
      return of_trials(equal, size);
    case Design::uniform_replace:
      return of_draws(equal, size, true);
    case Design::multinomial:
    case Design::successive:
      return of_draws(pi, size, design == Design::multinomial);
    case Design::priority:
      return of_priorities(pi, size);
    case Design::poisson:
      for (Index i = 0; i < kItems; ++i) other[i] = pi[i] / (1 - pi[i]);
      return of_trials(other, -1);
    case Design::systematic:
      return of_spaced_points(pi);
    case Design::pivotal:
      add_duels(pi, 1, 0, pi[0], 0, 1, other);
      return other;
    default:
      return of_most_entropy(pi, size);
  }
}

/// How many times a sample holds each item, on average.
Doubles frequencies(Design design, const Doubles& subsets) {
  if (design == Design::multinomial) return kTille;
  Doubles means(kItems, 0.5);
  if (design == Design::uniform_replace) return means;
  const Doubles pairs = pair_chances(subsets);
  for (Index i = 0; i < kItems; ++i) means[i] = pairs[i * (kItems + 1)];
  return means;
}

Answer many_draws(const std::string& backend, Design design, const Doubles& weights, Index k,
                  Index count = kDraws) {
  return ask(backend, {one_row(weights), {k, design}, {2026}, SamplingCall::sample, count});
}

using Distributions = OnEverySampler;

TEST_P(Distributions, EveryDesignMatchesItsDefinitionAndIsUnbiased) {
  for (const Design design : kDesigns) {
    // The GPU's code draws what the CPU's does, as SameSample shows, but for this design.
    const bool twin = GetParam() == "device_code";
    if (!is_unbiased(design) || (twin && design != Design::conditional_poisson)) continue;
    const Answer answer = many_draws(GetParam(), design, kTille, 3, twin ? kDraws / 10 : kDraws);
    const Doubles subsets = distribution(design, kTille, 3);
    EXPECT_LT(distribution_sigmas(subset_counts(answer), subsets), kSigmas) << name(design);
    EXPECT_LT(mean_sigmas(answer, frequencies(design, subsets), true), kSigmas) << name(design);
    EXPECT_LT(mean_sigmas(answer, Doubles(kItems, 1), false), kSigmas) << name(design);
  }
}

TEST_P(Distributions, DrawsFromLogitsMatchEnumeration) {
  const Doubles logits{700.5, 699, -kInf, 701.5, 700, 698};
  Doubles odds;
  for (const double x : logits) odds.push_back(std::exp(x - 700));
  for (const int k : {1, 3}) {
    const Answer answer = run({one_row(logits), {k}, {5}, SamplingCall::logits, kDraws / 5});
    EXPECT_LT(distribution_sigmas(subset_counts(answer), of_trials(odds, k)), kSigmas) << k;
  }
}

/// Six items that matter, spread among many leaves of certain and impossible ones.
TEST_P(Distributions, ConditionalPoissonHoldsAcrossTheTree) {
  Doubles weights(203, 0);
  const Indices places{3, 31, 32, 100, 170, 202};
  for (Index i = 0; i < kItems; ++i) weights[places[i]] = kTille[(5 * i) % kItems];
  for (const Index i : {0, 64, 65, 199}) weights[i] = 50;
  const Index draws = GetParam() == "device_code" ? 1000 : kDraws / 5;
  Answer answer = many_draws(GetParam(), Design::conditional_poisson, weights, 7, draws);
  for (Index& item : answer.index) {
    const Index place = std::ranges::find(places, item) - places.begin();
    ASSERT_TRUE(place < kItems || weights[item] == 50);
    item = place < kItems ? (5 * place) % kItems : -1;
  }
  EXPECT_LT(mean_sigmas(answer, kTille, true), kSigmas);
  if (draws > 1000) {
    EXPECT_LT(distribution_sigmas(subset_counts(answer), of_most_entropy(kTille, 3)), kSigmas);
  }
}

KSUBSET_ON_SAMPLERS(Distributions, "prepared", "device_code", "cuda");

TEST(Distribution, UniformLeavesItemsOutEvenly) {
  const Answer answer = many_draws("prepared", Design::uniform, kTille, 4, kDraws / 5);
  EXPECT_LT(distribution_sigmas(subset_counts(answer), distribution(Design::uniform, {}, 4)),
            kSigmas);
}

TEST(Distribution, LargeConditionalPoissonSamplesSplitHypergeometrically) {
  constexpr Index kRounds = 2000;
  const Answer answer =
      many_draws("prepared", Design::conditional_poisson, Doubles(3000, 1), 600, kRounds);
  const double variance = 600 * (1. / 3) * (2. / 3) * 2400 / 2999;
  double sum = 0;
  double squares = 0;
  for (Index r = 0; r < kRounds; ++r) {
    const Index* row = answer.index.data() + r * 600;
    const auto excess = static_cast<double>(std::lower_bound(row, row + 600, 1000) - row - 200);
    sum += excess;
    squares += excess * excess;
  }
  EXPECT_NEAR(sum / kRounds, 0, kSigmas * std::sqrt(variance / kRounds));
  EXPECT_NEAR(squares / kRounds / variance, 1, kSigmas * std::sqrt(2.0 / kRounds));
}

TEST(Distribution, TheTestsCatchThreePercent) {
  Doubles wrong = kTille;
  wrong[4] *= 1.03;
  wrong[5] -= wrong[4] - kTille[4];
  for (const Design design : {Design::poisson, Design::pivotal, Design::conditional_poisson}) {
    Answer answer = many_draws("prepared", design, wrong, 3);
    EXPECT_GT(distribution_sigmas(subset_counts(answer), distribution(design, kTille, 3)), kSigmas);
    EXPECT_GT(mean_sigmas(answer, kTille, true), kSigmas);
    for (double& scale : answer.scale) scale *= 1.03;
    EXPECT_GT(mean_sigmas(answer, Doubles(kItems, 1), false), kSigmas);
  }
}

TEST(JointProbabilities, MatchTheBook) {
  const Doubles book{.0049, .0130, .0215, .0447, .0559, .0324, .0537, .1113,
                     .1377, .1407, .2888, .3452, .4691, .5351, .7461};
  const Doubles joint = joint_of(kTille, {3, Design::conditional_poisson});
  auto printed = book.begin();
  for (Index i = 0; i < kItems; ++i) {
    for (Index j = i + 1; j < kItems; ++j) EXPECT_NEAR(joint[i * kItems + j], *printed++, 5e-5);
  }
}

TEST(JointProbabilities, MatchEnumeration) {
  using enum Design;
  for (const Doubles& pi :
       {kTille, Doubles{0.5, 0.5, 0.3, 0.9, 0.2, 0.6}, Doubles{0.8, 0.7, 0.9, 0.65, 0.45, 0.5}}) {
    const int k = static_cast<int>(std::lround(std::accumulate(pi.begin(), pi.end(), 0.0)));
    for (const Design design : {uniform, poisson, systematic, pivotal, conditional_poisson}) {
      const Doubles expected = pair_chances(distribution(design, pi, k));
      EXPECT_THAT(joint_of(pi, {k, design}),
                  testing::Pointwise(testing::DoubleNear(1e-10), expected))
          << name(design);
      const Doubles some = joint_of(pi, {k, design}, {4, 1});
      EXPECT_THAT(
          some, testing::Pointwise(testing::DoubleNear(1e-10),
                                   Doubles{expected[28], expected[25], expected[10], expected[7]}));
    }
  }
}

TEST(JointProbabilities, RowsSumToKTimesTheirChance) {
  for (const Spread spread : kSpreads) {
    const Doubles weights = random_weights(spread, 150, 8);
    for (const Design design :
         {Design::topk, Design::systematic, Design::pivotal, Design::conditional_poisson}) {
      for (const Index k : {1, 60}) {
        const Doubles joint = joint_of(weights, {k, design});
        for (Index i = 0; i < 150; ++i) {
          const double sum =
              std::accumulate(joint.begin() + 150 * i, joint.begin() + 150 * (i + 1), 0.0);
          ASSERT_NEAR(sum, static_cast<double>(k) * joint[151 * i], 1e-9)
              << name(design) << " " << static_cast<int>(spread);
        }
      }
    }
  }
  EXPECT_THROW(joint_of(kTille, {3, Design::successive}), std::invalid_argument);
  EXPECT_THROW(joint_of(kTille, {3}, {6}), std::invalid_argument);
}

}  // namespace
}  // namespace ksubset::test
