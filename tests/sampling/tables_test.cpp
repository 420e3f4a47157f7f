#include <random>

#include "ksubset/sampling/estimate.hpp"
#include "ksubset/sampling/reservoir.hpp"
#include "ksubset/sampling/stratified.hpp"
#include "support/errors.hpp"

namespace ksubset::test {
namespace {

std::vector<float> skewed_sizes(Index n) {
  std::mt19937 random(1);
  std::lognormal_distribution<float> size;
  std::vector<float> sizes(n);
  for (Index i = 0; i < n; ++i) sizes[i] = i % 11 == 5 ? 0 : size(random);
  return sizes;
}

TEST(Tables, AReservoirDrawsWhatSampleDoesOnEveryPath) {
  const std::vector<float> sizes = skewed_sizes(3001);
  const Sample expected = sample(sizes, {25, Design::priority}, {4, 2});
  std::vector<Index> ids(sizes.size());
  std::iota(ids.begin(), ids.end(), 0);
  for (const Path path : {Path::portable, Path::avx2, Path::avx512}) {
    if (!supported(path)) continue;
    Reservoir front(25, {4, 2}, path);
    Reservoir back = front;
    front.update(VectorView(sizes.data(), 3));
    front.update(VectorView(sizes.data() + 3, 700));
    back.update(VectorView(sizes.data() + 703, 1200), VectorView(ids.data() + 703, 1200));
    back.update(VectorView(&sizes.back(), 1098, -1), VectorView(&ids.back(), 1098, -1));
    back.merge(Reservoir(25, {4, 2}, front.summary()));
    EXPECT_ERROR(back.update(std::vector<float>(70, -1)), "weights[0] is -1");
    EXPECT_EQ(back.sample().index, expected.index) << name(path);
    EXPECT_EQ(back.sample().scale, expected.scale) << name(path);
  }
}

TEST(Tables, EachStratumHasItsOwnSample) {
  const std::vector<float> sizes = skewed_sizes(2003);
  for (const Index count : {1, 5, 200}) {
    std::vector<Index> labels(sizes.size());
    for (Index i = 0; i < std::ssize(sizes); ++i) labels[i] = i * 7 % count * 100000 - 1;
    const Strata strata(labels);
    ASSERT_EQ(strata.size(), count);
    for (const Design design : kDesigns) {
      if (design == Design::priority) continue;
      const std::vector<Index> counts(count, 3);
      const Sample drawn = sample(sizes, strata, {.design = design, .counts = counts}, {9});
      std::vector<std::pair<Index, double>> expected;
      for (Index h = 0; h < count; ++h) {
        const VectorView own(sizes.data() + h, strata.sizes()[h], count);
        const Sample part = sample(own, {3, design}, RandomState{9}.split(h));
        for (std::size_t j = 0; j < part.index.size(); ++j) {
          expected.emplace_back(h + count * part.index[j], part.scale[j]);
        }
      }
      std::ranges::sort(expected);
      ASSERT_EQ(drawn.index.size(), expected.size());
      for (std::size_t j = 0; j < expected.size(); ++j) {
        ASSERT_EQ(std::pair(drawn.index[j], drawn.scale[j]), expected[j]) << name(design);
        ASSERT_EQ(drawn.stratum[j], drawn.index[j] % count);
      }
    }
  }
}

TEST(Tables, SharesKeepTheirBoundsAndTheirSum) {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    std::vector<detail::StratumSize> strata(1 + random() % 9);
    Index least = 0;
    Index most = 0;
    for (auto& [weight, drawable] : strata) {
      drawable = static_cast<Index>(random() % 12);
      weight = drawable == 0 ? 0 : std::ldexp(1.0, static_cast<int>(random() % (round + 1)));
      least += std::min<Index>(drawable, 2);
      most += drawable;
    }
    const bool repeats = round % 2 == 0 && most > 0;
    const Index k = least + static_cast<Index>(random() % (most - least + (repeats ? 40 : 1)));
    const std::vector<Index> counts = detail::allocate("test", strata, k, repeats);
    ASSERT_EQ(std::accumulate(counts.begin(), counts.end(), Index{0}), k);
    for (std::size_t h = 0; h < strata.size(); ++h) {
      ASSERT_GE(counts[h], std::min<Index>(strata[h].drawable, 2));
      ASSERT_LE(counts[h], k > most && strata[h].drawable > 0 ? k : strata[h].drawable);
    }
  }
}

TEST(Tables, ATallyIsTheSameInAnyOrder) {
  std::mt19937 random(3);
  std::vector<double> weights;
  weights.reserve(500);
  for (int i = 0; i < 500; ++i)
    weights.push_back(std::ldexp(random(), static_cast<int>(random() % 200)));
  const auto tally = [&](std::size_t cut) {
    detail::StratumTally parts[2];
    for (std::size_t i = 0; i < weights.size(); ++i) parts[i < cut ? 0 : 1].add(weights[i], 0);
    parts[0].merge(parts[1]);
    return std::ldexp(parts[0].weight(parts[0].top), static_cast<int>(32 * parts[0].top - 1075));
  };
  const double total = tally(0);
  EXPECT_NEAR(total / std::accumulate(weights.begin(), weights.end(), 0.0), 1, 1e-14);
  for (const std::size_t cut : {1, 7, 499}) {
    std::ranges::shuffle(weights, random);
    EXPECT_EQ(tally(cut), total);
  }
}

// By hand: N^2 (1 - n / N) s^2 / n for 2 of 10 and 3 of 6 is 80 + 42. A mean's residuals have
// the same spreads.
TEST(Tables, EstimatesOfAStratifiedUniformSample) {
  const Sample drawn{{}, {0.2, 0.5, 0.2, 0.5, 0.5}, {}, Design::uniform, {7, -1, 7, -1, -1}};
  const std::vector<double> y{1, 3, 3, 4, 8};
  const Estimate total = horvitz_thompson(y, drawn);
  EXPECT_NEAR(total.total, 50, 1e-12);
  EXPECT_NEAR(total.variance, 122, 1e-12);
  EXPECT_NEAR(total.interval().second, 50 + 1.959963984540054 * std::sqrt(122), 1e-12);
  EXPECT_NEAR(estimate_mean(y, drawn).total, 50.0 / 16, 1e-12);
  EXPECT_NEAR(estimate_mean(y, drawn).variance, 122.0 / 256, 1e-12);
  EXPECT_NEAR(estimate_ratio(y, std::vector<double>(5, 2), drawn).variance, 122.0 / 1024, 1e-12);
  EXPECT_ERROR(static_cast<void>(total.interval(1)), "level is 1");
}

}  // namespace
}  // namespace ksubset::test
