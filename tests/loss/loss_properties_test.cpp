// Seeded random batches, against the oracle, finite differences and the general path.

#include <algorithm>
#include <cmath>

#include "support/cases.hpp"

namespace ksubset::test {
namespace {

using LossProperties = OnEveryPath;

std::vector<Index> make_target(Random& random, Index rows, Index n) {
  std::vector<Index> target(rows);
  for (Index& label : target) label = below(random, n);
  return target;
}

TEST_P(LossProperties, TopOneWithNoMarginIsCrossEntropy) {
  Random random(10);
  const Doubles row = make_row(random, 77);
  Doubles softmax(77);
  std::transform(row.begin(), row.end(), softmax.begin(), [](double x) { return std::exp(x); });
  softmax = moved(Doubles(77), 1 / dot(softmax, Doubles(77, 1)), softmax);
  const double loss = -std::log(softmax[5]);
  softmax[5] -= 1;
  const Doubles one{1};
  for (const LossOptions& options :
       {LossOptions{.k = 1, .alpha = 0},
        {.kind = LossKind::cross_entropy, .k = 1, .rank_weight = one}}) {
    const LossResult result = fused_loss(*backend, Matrix(kDouble, {row}), {5}, options);
    EXPECT_NEAR(result.loss, loss, 1e-13);
    EXPECT_LE(relative_error(result.gradient.row(0), softmax), 1e-13);
  }
}

TEST_P(LossProperties, HardLossPicksTheSameRivalAsAStableSort) {
  Random random(11);
  for (const Pattern pattern : all_patterns()) {
    for (const auto& [n, k] :
         {std::pair<Index, Index>{2, 1}, {30, 30}, {100, 5}, {700, 600}, {3000, 100}, {9000, 5}}) {
      SCOPED_TRACE(testing::Message() << name(pattern) << " n=" << n << " k=" << k);
      const auto rows = make_rows(random, 2, n, pattern, k);
      const auto target = make_target(random, 2, n);
      const LossOptions options{
          .kind = LossKind::hard, .k = k, .alpha = 0.5, .reduction = Reduction::sum};
      const LossResult fused = fused_loss(*backend, Matrix(kFloat, rows), target, options);
      const LossResult staged = staged_loss(*backend, Matrix(kDouble, rows), target, options);
      for (Index row = 0; row < 2; ++row) {
        const Exact exact = exact_hard_loss(rows[row], target[row], options);
        EXPECT_EQ(fused.per_row(row), exact.value);
        EXPECT_LE(relative_error(fused.gradient.row(row), exact.gradient), 1e-7);
        EXPECT_EQ(staged.gradient.row(row), exact.gradient);
      }
    }
  }
}

TEST_P(LossProperties, CrossEntropyMatchesItsDefinition) {
  Random random(12);
  for (const Pattern pattern : all_patterns()) {
    if (pattern == Pattern::spread_1000) continue;  // The oracle's terms underflow.
    for (const auto& [n, k] : {std::pair<Index, Index>{3, 3}, {50, 5}, {800, 12}}) {
      SCOPED_TRACE(testing::Message() << name(pattern) << " n=" << n << " k=" << k);
      Doubles row = make_row(random, n, pattern, k);
      const Index label = below(random, n);
      if (row[label] == -kInf) row[label] = 0;
      Doubles p(k);
      for (double& weight : p) weight = static_cast<double>(below(random, 4)) / 8;
      p[0] += 0.125;
      const Exact exact = exact_cross_entropy(row, label, p, 0.7);
      const LossOptions options{
          .kind = LossKind::cross_entropy, .k = k, .tau = 0.7, .rank_weight = p};
      for (const auto& [type, bound] : {std::pair{kFloat, 1e-5}, {kDouble, 1e-11}}) {
        const Matrix scores(type, {row});
        for (const LossResult& result : {fused_loss(*backend, scores, {label}, options),
                                         staged_loss(*backend, scores, {label}, options)}) {
          EXPECT_NEAR(result.loss, exact.value, bound * std::max(1.0, exact.value));
          EXPECT_LE(norm(moved(result.gradient.row(0), -1, exact.gradient)),
                    bound * norm(exact.gradient) + 1e-15);
        }
      }
    }
  }
}

TEST_P(LossProperties, CrossEntropyOfAHopelessLabelIsItsGap) {
  const Doubles p{0.5, 0.5};
  const LossResult result = fused_loss(*backend, Matrix(kFloat, {{-5000, 3000, 0, -9000}}), {0},
                                       {.kind = LossKind::cross_entropy, .k = 2, .rank_weight = p});
  EXPECT_NEAR(result.loss, 5000 + std::log(2), 1e-9);
  EXPECT_LE(largest_error(result.gradient.row(0), {-1, 0, 1, 0}), 1e-7);
}

TEST_P(LossProperties, BothDerivativesMatchFiniteDifferences) {
  Random random(13);
  constexpr double kStep = 1e-6;
  for (const LossKind kind : {LossKind::smooth, LossKind::hard, LossKind::cross_entropy}) {
    for (const auto& [n, k] :
         {std::pair<Index, Index>{6, 1}, {6, 4}, {60, 5}, {1500, 3}, {300, 14}}) {
      SCOPED_TRACE(testing::Message()
                   << "kind " << static_cast<int>(kind) << " n=" << n << " k=" << k);
      const auto rows = make_rows(random, 3, n);
      const auto tangents = make_rows(random, 3, n);
      auto target = make_target(random, 3, n);
      target[1] = -100;
      const Doubles p(k, 1 / static_cast<double>(k));
      Doubles weight = make_row(random, n);
      for (double& w : weight) w = std::abs(w);
      LossOptions options{.kind = kind, .k = k, .tau = 0.2, .alpha = 0.3, .weight = weight};
      if (kind == LossKind::cross_entropy) options.rank_weight = p;
      const auto at = [&](double step) {
        auto shifted = rows;
        for (Index row = 0; row < 3; ++row) shifted[row] = moved(rows[row], step, tangents[row]);
        return staged_loss(*backend, Matrix(kDouble, shifted), target, options, {3});
      };
      const LossResult ahead = at(kStep);
      const LossResult behind = at(-kStep);
      const LossResult here = at(0);
      const double slope = (ahead.loss - behind.loss) / (2 * kStep);
      EXPECT_NEAR(dot(here.gradient.row(0), tangents[0]) + dot(here.gradient.row(2), tangents[2]),
                  3 * slope, 1e-7);

      for (const auto& [type, bound] : {std::pair{kFloat, 1e-4}, {kDouble, 1e-7}}) {
        const LossResult second = loss_hessian(*backend, Matrix(type, rows), target, options,
                                               Matrix(type, tangents), {3});
        EXPECT_NEAR(second.loss, slope, bound);
        for (Index row = 0; row < 3; ++row) {
          EXPECT_NEAR(second.per_row(row), (ahead.per_row(row) - behind.per_row(row)) / (2 * kStep),
                      bound);
          const Doubles change = moved(ahead.gradient.row(row), -1, behind.gradient.row(row));
          EXPECT_LE(largest_error(second.gradient.row(row), moved(Doubles(n), 0.5 / kStep, change)),
                    bound);
        }
      }
    }
  }
}

TEST_P(LossProperties, ShiftsAndPermutationsChangeNothing) {
  Random random(14);
  for (int trial = 0; trial < 30; ++trial) {
    const Index n = 2 + below(random, 900);
    const Index k = 1 + below(random, std::min<Index>(n - 1, 20));
    const Doubles row = make_row(random, n, Pattern::spread_10);
    const Index label = below(random, n);
    const Index turn = below(random, n);
    Doubles other(n);
    for (Index i = 0; i < n; ++i) other[(n - i + turn) % n] = row[i] - 4096;
    const LossResult result = fused_loss(*backend, Matrix(kDouble, {row, other}),
                                         {label, (n - label + turn) % n}, {.k = k, .tau = 0.3});
    EXPECT_NEAR(result.per_row(0), result.per_row(1), 1e-10);
    for (Index i = 0; i < n; ++i)
      ASSERT_NEAR(result.gradient(0, i), result.gradient(1, (n - i + turn) % n), 1e-11);
  }
}

TEST_P(LossProperties, WeightsAndReductions) {
  Random random(15);
  const auto rows = make_rows(random, 4, 3);
  const std::vector<Index> target{0, 2, -100, 1};
  const std::vector<float> weight{0.5, 0, 2};
  for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
    const LossOptions options{.k = 1, .weight = weight, .reduction = reduction};
    const LossResult result = fused_loss(*backend, Matrix(kDouble, rows), target, options);
    const double divisor = reduction == Reduction::mean ? 2.5 : 1;
    double total = 0;
    for (const Index row : {0, 1, 3}) {
      const Exact exact = exact_smooth_loss(rows[row], target[row], options);
      const double w = weight[target[row]];
      total += w * exact.value;
      EXPECT_NEAR(result.per_row(row), w * exact.value, 1e-13);
      EXPECT_LE(
          largest_error(result.gradient.row(row), moved(Doubles(3), w / divisor, exact.gradient)),
          1e-13);
    }
    EXPECT_NEAR(result.loss, total / divisor, 1e-13);
  }
  // Weight 0 also silences a masked label, and a mean over no weight is 0.
  EXPECT_EQ(
      fused_loss(*backend, Matrix(kFloat, {{0, -kInf, 0}}), {1}, {.k = 1, .weight = weight}).loss,
      0);
}

TEST_P(LossProperties, EveryTypeLayoutAndShapeEqualsTheGeneralPath) {
  Random random(16);
  const auto general = make_backend("general");
  const std::pair<ScalarType, double> types[] = {{kFloat, 3e-6},
                                                 {kDouble, 1e-12},
                                                 {ScalarType::float16, 0x1p-11},
                                                 {ScalarType::bfloat16, 0x1p-8}};
  const Index shapes[][3] = {{300, 3, 2},  {67, 17, 5},   {33, 129, 9},
                             {5, 1001, 5}, {3, 2500, 40}, {2, 8195, 3}};
  for (const auto& [rows, n, k] : shapes) {
    for (const auto& [type, rounding] : types) {
      const auto values = make_rows(random, rows, n, Pattern::spread_10);
      const auto target = make_target(random, rows, n);
      const LossOptions options{.k = k, .tau = 0.5, .reduction = Reduction::sum};
      const Matrix plain(type, values);
      std::vector<Doubles> rounded(rows);
      for (Index row = 0; row < rows; ++row) rounded[row] = plain.row(row);
      const LossResult expected = fused_loss(*general, Matrix(kDouble, rounded), target, options);

      for (const Storage storage : {Storage::rows, Storage::columns, Storage::padded}) {
        SCOPED_TRACE(testing::Message() << rows << " x " << n << " type " << static_cast<int>(type)
                                        << " storage " << static_cast<int>(storage));
        const Matrix scores(type, values, storage);
        Matrix gradient = scores.blank(storage);
        const double loss = backend->loss({.scores = scores.in(),
                                           .target = target,
                                           .options = options,
                                           .gradient = gradient.out()});
        EXPECT_NEAR(loss, expected.loss, 1e-6 * expected.loss);
        const Matrix staged = staged_loss(*backend, scores, target, options).gradient;
        for (Index i = 0; i < rows * n; ++i) {
          const double want = expected.gradient(i / n, i % n);
          const double bound = rounding * std::abs(want) + (type == kDouble ? 1e-14 : 2e-7);
          ASSERT_NEAR(gradient(i / n, i % n), want, bound);
          ASSERT_NEAR(staged(i / n, i % n), want, bound);
        }
      }
    }
  }
}

TEST_P(LossProperties, ClassesMayLieOnAMiddleAxis) {
  Random random(17);
  constexpr Index kOuter = 3;
  constexpr Index kClasses = 21;
  constexpr Index kInner = 10;
  const Doubles scores = make_row(random, kOuter * kClasses * kInner);
  Doubles gradient(scores.size(), kNaN);
  const auto target = make_target(random, kOuter * kInner, kClasses);
  const auto view =
      MatrixView(scores.data(), kInner, kClasses, 1, kInner).stacked(kOuter, kClasses * kInner);
  const auto out =
      MatrixView(gradient.data(), kInner, kClasses, 1, kInner).stacked(kOuter, kClasses * kInner);
  const LossOptions options{.k = 3, .reduction = Reduction::sum};
  backend->loss({.scores = view, .target = target, .options = options, .gradient = out});
  for (Index row = 0; row < kOuter * kInner; ++row) {
    const auto at = [&](Index c) { return (row / kInner * kClasses + c) * kInner + row % kInner; };
    Doubles own(kClasses);
    for (Index c = 0; c < kClasses; ++c) own[c] = scores[at(c)];
    const Exact exact = exact_smooth_loss(own, target[row], options);
    for (Index c = 0; c < kClasses; ++c) ASSERT_NEAR(gradient[at(c)], exact.gradient[c], 1e-13);
  }
}

TEST_P(LossProperties, ManyRowsAddUp) {
  Random random(18);
  constexpr Index kRows = 9001;
  const auto rows = make_rows(random, kRows, 4);
  const auto target = make_target(random, kRows, 4);
  double total = 0;
  for (Index row = 0; row < kRows; ++row)
    total += exact_smooth_loss(rows[row], target[row], {.k = 2}).value;
  EXPECT_NEAR(fused_loss(*backend, Matrix(kFloat, rows), target, {.k = 2}).loss, total / kRows,
              1e-6);
}

KSUBSET_ON_EVERY_PATH(LossProperties);

}  // namespace
}  // namespace ksubset::test
