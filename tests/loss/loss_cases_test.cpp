// Known answers: enumeration, and the inputs that other implementations get wrong.

#include <cmath>

#include "ksubset/loss/detail/loss_call.hpp"
#include "support/cases.hpp"

namespace ksubset::test {
namespace {

using LossCases = OnEveryPath;

const Doubles kA{1, 2, 3, 4};
constexpr double kLossA = 2.126928011;
const Doubles kGradientA{-0.4403985, 0.1352886, 0.1698213, 0.1352886};
const Doubles kZeros(4);
const Doubles kNaNs(4, kNaN);
const Doubles kPriors{0.25, 0.75};

std::vector<LossOptions> every_kind() {
  return {{.k = 2},
          {.kind = LossKind::hard, .k = 2},
          {.kind = LossKind::cross_entropy, .k = 2, .rank_weight = kPriors}};
}

TEST_P(LossCases, MatchesEnumeration) {
  const auto cases = loss_references();
  ASSERT_EQ(cases.size(), 29U);
  for (const LossReference& c : cases) {
    for (const ScalarType type : {kFloat, kDouble}) {
      SCOPED_TRACE(c.name);
      const double bound = type == kDouble ? 1e-11 : 2e-6;
      const Matrix scores(type, {c.scores});
      for (const LossResult& result : {fused_loss(*backend, scores, {c.label}, c.options),
                                       staged_loss(*backend, scores, {c.label}, c.options)}) {
        EXPECT_NEAR(result.loss, c.loss, bound * std::max(1.0, c.loss));
        EXPECT_LE(norm(moved(result.gradient.row(0), -1, c.gradient)),
                  bound * norm(c.gradient) + 1e-30);
      }
      LossOptions hard = c.options;
      hard.kind = LossKind::hard;
      EXPECT_NEAR(fused_loss(*backend, scores, {c.label}, hard).loss, c.hard_loss, 1e-12);
    }
  }
}

TEST_P(LossCases, MaskedClassesChangeNothing) {
  for (const double mask : {-kInf, -1e9, -3.4e38}) {
    const LossResult result =
        fused_loss(*backend, Matrix(kFloat, {{1, 2, 3, 4, mask, mask}}), {0}, {.k = 2});
    EXPECT_NEAR(result.loss, kLossA, 1e-6);
    Doubles gradient = result.gradient.row(0);
    EXPECT_EQ(gradient[4], 0);
    EXPECT_EQ(gradient[5], 0);
    gradient.resize(4);
    EXPECT_LE(largest_error(gradient, kGradientA), 2e-7);
  }
}

TEST_P(LossCases, IgnoredRowsAddNothing) {
  const Matrix scores(kFloat, {kA, Doubles(4, -kInf), kNaNs});
  const LossResult result = fused_loss(*backend, scores, {0, -100, -100}, {.k = 2});
  EXPECT_NEAR(result.loss, kLossA, 1e-6);
  EXPECT_LE(largest_error(result.gradient.row(0), kGradientA), 2e-7);
  EXPECT_EQ(result.gradient.row(1), kZeros);
  EXPECT_EQ(result.gradient.row(2), kZeros);
  EXPECT_EQ(result.per_row(2), 0);

  for (LossOptions options : every_kind()) {
    options.ignore_index = 1;
    const LossResult none = staged_loss(*backend, scores, {1, 1, 1}, options, {kInf});
    EXPECT_EQ(none.loss, 0);
    for (Index row = 0; row < 3; ++row) EXPECT_EQ(none.gradient.row(row), kZeros);
    EXPECT_EQ(fused_loss(*backend, Matrix(kFloat, 0, 4), {}, options).loss, 0);
  }
}

TEST_P(LossCases, UpstreamGradientsApplyByRow) {
  const LossResult result = staged_loss(*backend, Matrix(kFloat, {kA, kA}), {0, 0},
                                        {.k = 2, .reduction = Reduction::none}, {0, 2});
  EXPECT_EQ(result.gradient.row(0), kZeros);
  EXPECT_LE(largest_error(result.gradient.row(1), moved(kZeros, 2, kGradientA)), 4e-7);
}

TEST_P(LossCases, ForwardAlone) {
  const std::vector<Index> target{0};
  EXPECT_NEAR(
      backend->loss({.scores = Matrix(kFloat, {kA}).in(), .target = target, .options = {.k = 2}}),
      kLossA, 1e-6);
}

TEST_P(LossCases, SecondDerivative) {
  const LossResult result =
      loss_hessian(*backend, Matrix(kFloat, {kA}), {0}, {.k = 2}, Matrix(kFloat, {{1, 0, 0, 0}}));
  EXPECT_LE(largest_error(result.gradient.row(0), {0.026248, -0.008063, -0.010122, -0.008063}),
            1e-6);
  EXPECT_NEAR(result.loss, kGradientA[0], 2e-7);
}

TEST_P(LossCases, KUpToTheClassCount) {
  const Matrix scores(kFloat, {kA});
  EXPECT_EQ(fused_loss(*backend, scores, {0}, {.k = 4}).loss, 0);
  EXPECT_ERROR(fused_loss(*backend, scores, {0}, {.k = 5}),
               "k is 5, but must be from 1 to the class count, 4");
}

TEST_P(LossCases, NaNOrInfinitySpoilsOneRow) {
  const LossResult first = fused_loss(*backend, Matrix(kFloat, {kA, {1, 2, 3, kNaN}}), {0, 0},
                                      {.k = 2, .reduction = Reduction::none});
  EXPECT_NEAR(first.per_row(0), kLossA, 1e-6);
  EXPECT_LE(largest_error(first.gradient.row(0), kGradientA), 2e-7);

  for (const LossOptions& options : every_kind()) {
    for (const Index n : {4, 37, 1031, 9001}) {
      std::vector<Doubles> rows(5, Doubles(n, 1));
      rows[1][0] = kNaN;  // the label
      rows[2][n - 1] = kNaN;
      rows[3][n / 2] = kInf;
      rows[4] = Doubles(n, -kInf);
      rows[4][1] = kNaN;
      const LossResult result =
          fused_loss(*backend, Matrix(kFloat, rows), std::vector<Index>(5), options);
      EXPECT_TRUE(std::isnan(result.loss));
      EXPECT_TRUE(std::isfinite(result.per_row(0) + norm(result.gradient.row(0))));
      for (Index row = 1; row < 5; ++row) {
        EXPECT_TRUE(std::isnan(result.per_row(row))) << n << " " << row;
        EXPECT_EQ(largest_error(result.gradient.row(row), Doubles(n, kNaN)), 0);
      }
    }
  }
}

TEST_P(LossCases, TooFewRivalsComesBeforeAMaskedLabel) {
  const Matrix scores(kFloat,
                      {{-kInf, 1, 2, 3}, {-kInf, -kInf, -kInf, -kInf}, {5, -kInf, -kInf, -kInf}});
  for (const LossOptions& options : every_kind()) {
    const LossResult result = fused_loss(*backend, scores, {0, 0, 0}, options);
    EXPECT_EQ(result.per_row(0), kInf);
    EXPECT_NEAR(result.per_row(1), 0, 1e-15);
    EXPECT_NEAR(result.per_row(2), 0, 1e-15);
    for (Index row = 0; row < 3; ++row) EXPECT_EQ(result.gradient.row(row), kZeros);
  }
}

TEST_P(LossCases, NoJumpWhereTheLabelPullsAhead) {
  std::vector<Doubles> rows(2, Doubles(32768));
  rows[0][0] = 6.90;
  rows[1][0] = 6.91;
  const LossResult result = fused_loss(*backend, Matrix(kFloat, rows), {0, 0}, {.k = 1});
  EXPECT_NEAR(result.per_row(0), 4.508, 5e-4);
  EXPECT_NEAR(result.per_row(1), 4.498, 5e-4);
}

TEST_P(LossCases, ALongFlatRow) {
  EXPECT_NEAR(fused_loss(*backend, Matrix(kFloat, {Doubles(131072)}), {77}, {.k = 5}).loss,
              11.174040, 2e-6);
}

TEST_P(LossCases, TinyAndHugeTau) {
  const Matrix scores(kFloat, {{1, 2, 3, 4, -kInf}});
  for (const double tau : {1e-30, 1e-300, 1e-320}) {
    const LossResult result = fused_loss(*backend, scores, {0}, {.k = 2, .tau = tau});
    EXPECT_NEAR(result.loss, 2, 1e-12);
    EXPECT_LE(largest_error(result.gradient.row(0), {-0.5, 0, 0.5, 0, 0}), 1e-7) << tau;
  }
  const LossResult result = fused_loss(*backend, scores, {0}, {.k = 2, .tau = 1e60});
  EXPECT_NEAR(result.loss / 1e60, std::log(2), 1e-6);
  EXPECT_LE(largest_error(result.gradient.row(0), {-0.25, 1 / 12.0, 1 / 12.0, 1 / 12.0, 0}), 1e-7);
}

TEST_P(LossCases, BadOptionsAndShapesAreNamed) {
  const Matrix scores(kFloat, {kA});
  const auto call = [&](const LossOptions& options) { fused_loss(*backend, scores, {0}, options); };
  EXPECT_ERROR(call({.k = 0}), "k is 0");
  EXPECT_ERROR(call({.k = 2, .tau = 0}), "tau is 0, but must be finite and above 0");
  EXPECT_ERROR(call({.k = 2, .tau = kNaN}), "tau is nan");
  EXPECT_ERROR(call({.k = 2, .alpha = -1}), "alpha is -1");
  EXPECT_ERROR(call({.k = 2, .weight = kPriors}), "weight is 2 x 1, but must be 4 x 1");
  EXPECT_ERROR(call({.k = 2, .rank_weight = kPriors}), "only LossKind::cross_entropy");
  EXPECT_ERROR(call({.kind = LossKind::cross_entropy, .k = 3, .rank_weight = kPriors}),
               "rank_weight is 2 x 1, but must be 3 x 1");
  EXPECT_ERROR(fused_loss(*backend, scores, {0, 1}, {.k = 2}),
               "target has 2 labels, but scores has 1 rows");
  EXPECT_ERROR(staged_loss(*backend, scores, {0}, {.k = 2}, {1, 1}),
               "upstream is 2 x 1, but must be 1 x 1");
  Doubles state(3);
  const std::vector<Index> target{0};
  EXPECT_ERROR(
      backend->loss({.scores = scores.in(), .target = target, .options = {.k = 2}, .state = state}),
      "state has 3 doubles");
}

TEST_P(LossCases, BadLabelsAndWeightsThrowOrGiveNaNRows) {
  const Matrix scores(kFloat, {kA, kA});
  const Doubles weight{1, -2, 1, 1};
  const Doubles priors{1, -1};
  const auto expect = [&](const std::vector<Index>& target, const LossOptions& options,
                          const char* text) {
    if (backend->checks_data()) {
      EXPECT_ERROR(fused_loss(*backend, scores, target, options), text);
      return;
    }
    const LossResult result = fused_loss(*backend, scores, target, options);
    EXPECT_TRUE(std::isnan(result.per_row(1))) << text;
    EXPECT_EQ(largest_error(result.gradient.row(1), kNaNs), 0) << text;
    EXPECT_EQ(std::isfinite(result.per_row(0)), options.rank_weight.data != priors.data());
  };
  for (LossOptions options : every_kind()) {
    expect({0, 4}, options, "target[1] is 4, but must be from 0 to 3");
    expect({0, -1}, options, "target[1] is -1");
    options.weight = weight;
    expect({0, Index{1} << 40}, options, "target[1] is 1099511627776");
    expect({0, 1}, options, "weight[1] is -2");
  }
  expect({0, 0}, {.kind = LossKind::cross_entropy, .k = 2, .rank_weight = priors},
         "rank_weight[1] is -1");
}

TEST_P(LossCases, AGarbledStateWritesOnlyTheGradient) {
  const Matrix scores(kFloat, {kA});
  for (const double garbage : {kNaN, -1.0, 1e18, 4.0}) {
    Doubles state(loss_state_size(1, 4, {.k = 2}), garbage);
    std::vector<float> memory(12, 7);
    backend->loss({.function = LossFunction::backward,
                   .scores = scores.in(),
                   .options = {.k = 2},
                   .gradient = MatrixView(&memory[4], 1, 4),
                   .state = state});
    memory.erase(memory.begin() + 4, memory.begin() + 8);
    EXPECT_EQ(memory, std::vector<float>(8, 7));
  }
}

KSUBSET_ON_EVERY_PATH(LossCases);

}  // namespace
}  // namespace ksubset::test
