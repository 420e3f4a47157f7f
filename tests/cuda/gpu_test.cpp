// What only the GPU functions promise. Their results are tested with the CPU's, in esp/ and loss/.

#include <cmath>

#include "ksubset/cuda/ksubset.hpp"
#include "support/cases.hpp"
#include "support/device.hpp"

namespace ksubset::test {
namespace {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "this machine has no GPU";
  }
};

TEST_F(Gpu, ACapturedGraphFollowsNewScoresAndTau) {
  Random random(30);
  constexpr Index kCols = 3000;
  DeviceArray<double> scores(kCols);
  DeviceArray<float> tau(1);
  const DeviceArray<double> gradient(kCols);
  const DeviceArray<double> loss(1);
  const DeviceArray<Index> target(std::vector<Index>{7});
  const DeviceArray<std::byte> workspace(gpu::workspace_bytes(1, kCols, 5));
  Graph graph([&](cudaStream_t stream) {
    gpu::topk_loss(MatrixView(scores.data(), 1, kCols), {target.data(), 1}, {},
                   VectorView(loss.data(), 1), {.gradient = {gradient.data(), 1, kCols}},
                   {workspace.data(), workspace.size(), stream}, VectorView(tau.data(), 1));
  });
  for (const float temperature : {2.0F, 0.03125F}) {
    const Doubles row = make_row(random, kCols);
    scores.write(row);
    tau.write({temperature});
    graph.seconds_each(1);
    const Exact exact = exact_smooth_loss(row, 7, {.tau = temperature});
    EXPECT_NEAR(loss.read()[0], exact.value, 1e-12);
    EXPECT_LE(relative_error(gradient.read(), exact.gradient), 1e-12);
  }
  tau.write({-1});
  graph.seconds_each(1);
  EXPECT_TRUE(std::isnan(loss.read()[0]));
}

TEST_F(Gpu, EveryTeamSizeMatchesTheCpuAndRepeatsItsBits) {
  Random random(31);
  const auto cpu = make_backend("best");
  const auto device = make_backend("cuda");
  // Part of a warp, a warp, and blocks of each size; the last two reuse scratch in global memory.
  const Index shapes[][3] = {{500, 60, 5},   {300, 200, 8},   {70, 600, 5},   {200, 700, 5},
                             {20, 2100, 5},  {9, 5000, 5},    {15, 9000, 2},  {15, 20000, 8},
                             {15, 9000, 12}, {2, 1 << 20, 5}, {90, 600, 250}, {1100, 200, 60}};
  for (const auto& [rows, n, k] : shapes) {
    SCOPED_TRACE(testing::Message() << rows << " x " << n << " k=" << k);
    std::vector<Doubles> values;
    std::vector<Index> target;
    for (Index row = 0; row < rows; ++row) {
      values.push_back(make_row(random, n, all_patterns()[(row + 2) % all_patterns().size()], k));
      target.push_back(below(random, n));
    }
    const Matrix scores(kFloat, values);
    for (const LossKind kind : {LossKind::smooth, LossKind::hard}) {
      const LossOptions options{.kind = kind, .k = k, .tau = 0.05, .reduction = Reduction::none};
      const LossResult expected = fused_loss(*cpu, scores, target, options);
      const LossResult result = fused_loss(*device, scores, target, options);
      for (Index row = 0; row < rows; ++row) {
        ASSERT_LE(largest_error({result.per_row(row)}, {expected.per_row(row)}), 1e-6) << row;
        ASSERT_LE(largest_error(result.gradient.row(row), expected.gradient.row(row)), 1e-6) << row;
      }
      EXPECT_EQ(fused_loss(*device, scores, target, options).gradient.bytes(),
                result.gradient.bytes());
    }
  }
}

TEST_F(Gpu, ASmallWorkspaceIsAnError) {
  const DeviceArray<float> memory(64);
  const MatrixView x(memory.data(), 1, 8);
  EXPECT_ERROR(gpu::marginals(x, 2, {memory.data() + 8, 1, 8}, {memory.data() + 16, 64}),
               "marginals: the workspace has 64 bytes, but must have");
  EXPECT_ERROR(gpu::workspace_bytes(1, 8, 9), "workspace_bytes: k is 9");
}

// 18 GB of device memory.
TEST_F(Gpu, DISABLED_MoreThanTwoToThe32Scores) {
  constexpr Index kRows = 32770;
  constexpr Index kCols = 131072;
  const DeviceArray<BFloat16> scores(kRows * kCols);
  const DeviceArray<BFloat16> gradient(kRows * kCols);
  check(cudaMemset(scores.data(), 0, scores.size() * sizeof(BFloat16)));
  const DeviceArray<Index> target(std::vector<Index>(kRows, kCols - 1));
  const DeviceArray<double> per_row(kRows);
  const DeviceArray<std::byte> workspace(gpu::workspace_bytes(kRows, kCols, 5));
  gpu::topk_loss(
      MatrixView(scores.data(), kRows, kCols), {target.data(), kRows},
      {.reduction = Reduction::none}, {},
      {.per_row = VectorView(per_row.data(), kRows), .gradient = {gradient.data(), kRows, kCols}},
      {workspace.data(), workspace.size()});
  EXPECT_LE(largest_error(per_row.read(), Doubles(kRows, 11.174040)), 2e-6);
  BFloat16 last[2];
  check(
      cudaMemcpy(last, gradient.data() + gradient.size() - 2, sizeof last, cudaMemcpyDeviceToHost));
  EXPECT_NEAR(static_cast<float>(last[0]) * (kCols - 1), 0.2, 1e-3);
  EXPECT_NEAR(static_cast<float>(last[1]), -0.2, 1e-3);
}

}  // namespace
}  // namespace ksubset::test
