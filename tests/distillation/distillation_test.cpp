#include <random>

#include "ksubset/distillation/loss.hpp"
#include "ksubset/distillation/targets.hpp"
#include "support/errors.hpp"
#include "support/host_team.hpp"

namespace ksubset::test {
namespace {

constexpr Index kPositions = 9;
constexpr Index kTokens = 1100;
constexpr Index kDrawnTokens = 12;
constexpr double kTeaching = 0.8;

struct Taught {
  std::vector<Index> index = std::vector<Index>(kPositions * kDrawnTokens);
  std::vector<float> weight = std::vector<float>(kPositions * kDrawnTokens);
  std::vector<double> summary = std::vector<double>(kPositions * kSummaryColumns);
  std::vector<float> gradient = std::vector<float>(kPositions * kTokens);

  MatrixView<Index> indices() { return {index.data(), kPositions, kDrawnTokens}; }
  MatrixView<float> weights() { return {weight.data(), kPositions, kDrawnTokens}; }
  MatrixView<double> summaries() { return {summary.data(), kPositions, kSummaryColumns}; }
  MatrixView<float> gradients() { return {gradient.data(), kPositions, kTokens}; }
};

/// The teacher is its own student. Row r has spread r, and the last has five tokens.
class Distillation : public testing::Test {
 protected:
  Distillation() {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (Index i = 0; i < kPositions * kTokens; ++i) {
      const Index row = i / kTokens;
      const bool masked = row == kPositions - 1 ? i % 220 != 0 : i % 13 == 0;
      logits_.push_back(masked ? -INFINITY : static_cast<float>(row) * normal(random) - 50);
    }
  }

  [[nodiscard]] MatrixView<const float> logits() const {
    return {logits_.data(), kPositions, kTokens};
  }

  [[nodiscard]] Taught on_path(Path path) const {
    Taught out;
    const SparseTargets targets{out.indices(), out.weights()};
    sample_targets(logits(), kOptions, kState, out.indices(), out.weights(), {.path = path});
    distillation_loss(logits(), targets, {kTeaching}, out.summaries(), {.path = path});
    distillation_loss_backward(logits(), targets, {kTeaching}, out.summaries(), upstream_,
                               out.gradients(), {.path = path});
    return out;
  }

  /// As a block of GPU threads would.
  [[nodiscard]] Taught on_threads(int threads) const {
    using namespace detail;
    using Passes = ThreadPasses<float>;
    Taught out;
    const TargetDrawCall draw(logits(), kOptions, out.indices(), out.weights());
    DistillationCall forward("test", logits(), {out.indices(), out.weights()}, {kTeaching});
    DistillationCall backward = forward;
    forward.forward(out.summaries());
    backward.backward(out.summaries(), upstream_, out.gradients());
    std::vector<double> memory(TargetDraw<double, SoloTeam, Passes>::bytes(kTokens, kDrawnTokens) /
                               8);
    on_team(threads, [&]<class Team>(const Team& team) {
      Arena arena(memory.data());
      TargetDraw<float, Team, Passes> rows(arena, team, {}, draw);
      for (Index row = 0; row < kPositions; ++row) {
        rows.run(row, kState);
        for (const DistillationCall* call : {&forward, &backward}) {
          DistillationRow<float, Team, Passes>(team, {}, *call, row).run();
          team.sync();
        }
      }
    });
    return out;
  }

  void expect_exact(Taught& found, Index row) const {
    std::vector<double> p(kTokens);
    for (Index i = 0; i < kTokens; ++i) p[i] = std::exp((logits()(row, i) + 50.0) / kTeaching);
    const double total = std::accumulate(p.begin(), p.end(), 0.0);
    for (double& own : p) own /= total;
    std::vector<double> ordered = p;
    std::ranges::sort(ordered);
    std::partial_sum(ordered.begin(), ordered.end(), ordered.begin());
    double level = 1;  // The weight of a token that is not certain.
    for (Index places = 1; places <= kDrawnTokens; ++places) {
      level = std::min(level,
                       ordered[kTokens - 1 - kDrawnTokens + places] / static_cast<double>(places));
    }
    double loss = 0;
    std::vector<double> slopes = p;
    for (Index j = 0; j < kDrawnTokens && found.indices()(row, j) >= 0; ++j) {
      const Index token = found.indices()(row, j);
      const double weight = found.weights()(row, j);
      ASSERT_NEAR(weight / std::max(p[token], level), 1, 3e-6);
      loss -= weight * std::log(p[token]);
      slopes[token] -= weight;
    }
    ASSERT_NEAR(found.summaries()(row, kRowWeight), 1, 1e-6);
    ASSERT_NEAR(found.summaries()(row, kRowLoss), loss, 1e-6);
    for (Index i = 0; i < kTokens; ++i) {
      ASSERT_NEAR(found.gradients()(row, i), 2 * slopes[i] / kTeaching, 2e-6);
    }
  }

 private:
  static constexpr RandomState kState{7, 1};
  static inline const TargetOptions kOptions{kDrawnTokens, kTeaching};
  std::vector<float> logits_;
  std::vector<double> upstream_ = std::vector<double>(kPositions, 2);
};

TEST_F(Distillation, EveryPathAndTheGpusCodeDrawAlikeAndMatchDouble) {
  std::vector<Taught> all{on_threads(1), on_threads(4)};
  for (const Path path : {Path::portable, Path::avx2, Path::avx512}) {
    if (supported(path)) all.push_back(on_path(path));
  }
  for (Taught& found : all) {
    ASSERT_EQ(found.index, all[0].index);
    for (Index row = 0; row < kPositions; ++row) expect_exact(found, row);
  }
}

TEST_F(Distillation, BadArgumentsAreNamed) {
  Taught out;
  EXPECT_ERROR(sample_targets(logits(), {.k = 0}, {}, {}, {}), "k is 0");
  EXPECT_ERROR(sample_targets(logits(), {.temperature = 0}, {}, {}, {}), "temperature is 0");
  EXPECT_ERROR(sample_targets(logits(), {}, {}, out.indices(), out.weights()), "index is 9 x 12");
  const SparseTargets targets{out.indices(), out.weights()};
  EXPECT_ERROR(distillation_loss(logits(), targets, {1, 5, kTokens}, out.summaries()),
               "do not fit");
}

}  // namespace
}  // namespace ksubset::test
