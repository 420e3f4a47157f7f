#pragma once

// The definitions behind <ksubset/cuda/distillation.hpp>. A block takes a row at a time, and a warp
// a segment of it.

#include "ksubset/cuda/detail/kernel_launch.cuh"
#include "ksubset/cuda/detail/team.cuh"
#include "ksubset/cuda/distillation.hpp"
#include "ksubset/distillation/detail/loss_row.hpp"
#include "ksubset/distillation/detail/target_draw.hpp"

namespace ksubset::gpu {
namespace detail {

inline constexpr int kMostDistillationThreads = 512;

template <class Real>
using DeviceTargetDraw = TargetDraw<Real, DeviceTeam, ThreadPasses<Real>>;

inline Grid distillation_grid(Index rows, Index cols) {
  int threads = kWarp;
  while (threads < kMostDistillationThreads && 2 * threads / kWarp * kSegmentTokens <= cols) {
    threads *= 2;
  }
  return {lesser<Index>(rows, 2048), threads};
}

template <class Real>
__global__ __launch_bounds__(kMostDistillationThreads) void target_draw_kernel(
    const __grid_constant__ TargetDrawCall call, Random random, std::byte* workspace,
    Index block_bytes) {
  __shared__ double exchange[kMostDistillationThreads / kWarp];
  Arena arena(workspace + blockIdx.x * block_bytes);
  DeviceTargetDraw<Real> draw(arena, DeviceTeam(static_cast<int>(blockDim.x), exchange), {}, call);
  const RandomState state = random.read();
  for (Index row = blockIdx.x; row < call.logits.rows; row += gridDim.x) draw.run(row, state);
}

template <class Real>
__global__ __launch_bounds__(kMostDistillationThreads) void distillation_kernel(
    const __grid_constant__ DistillationCall call) {
  __shared__ double exchange[kMostDistillationThreads / kWarp];
  const DeviceTeam team(static_cast<int>(blockDim.x), exchange);
  for (Index row = blockIdx.x; row < call.logits.rows; row += gridDim.x) {
    DistillationRow<Real, DeviceTeam, ThreadPasses<Real>>(team, {}, call, row).run();
  }
}

static void launch_distillation(const DistillationCall& call, const Execution& execution) {
  const bool wide = call.logits.type == ScalarType::float64;
  launch_kernel(call.function, wide ? distillation_kernel<double> : distillation_kernel<float>,
                distillation_grid(call.logits.rows, call.logits.cols), execution.stream, call);
}

}  // namespace detail

// NOLINTBEGIN(misc-definitions-in-headers): one translation unit includes this file

std::size_t sample_targets_workspace_bytes(Index rows, Index cols, Index k) {
  const Index places = detail::lesser(detail::greater<Index>(k, 1), kMostDrawnTokens);
  return detail::distillation_grid(rows, cols).blocks *
         detail::DeviceTargetDraw<double>::bytes(cols, places);
}

void sample_targets(const AnyInput& logits, const TargetOptions& options, const Random& random,
                    MatrixView<Index> index, const AnyOutput& weight, const Execution& execution) {
  using namespace detail;
  const TargetDrawCall call(logits, options, index, weight);
  const Grid grid = distillation_grid(logits.rows, logits.cols);
  const Index block_bytes = DeviceTargetDraw<double>::bytes(logits.cols, options.k);
  check_workspace(call.function, execution, grid.blocks * block_bytes,
                  "gpu::sample_targets_workspace_bytes");
  const bool wide = logits.type == ScalarType::float64;
  launch_kernel(call.function, wide ? target_draw_kernel<double> : target_draw_kernel<float>, grid,
                execution.stream, call, random, static_cast<std::byte*>(execution.workspace),
                block_bytes);
}

void distillation_loss(const AnyInput& logits, const SparseTargets& targets,
                       const DistillationOptions& options, MatrixView<double> summary,
                       const Execution& execution) {
  detail::launch_distillation(
      detail::DistillationCall("distillation_loss", logits, targets, options).forward(summary),
      execution);
}

void distillation_loss_backward(const AnyInput& logits, const SparseTargets& targets,
                                const DistillationOptions& options,
                                MatrixView<const double> summary, const AnyInput& upstream,
                                const AnyOutput& gradient, const Execution& execution) {
  detail::launch_distillation(
      detail::DistillationCall("distillation_loss_backward", logits, targets, options)
          .backward(summary, upstream, gradient),
      execution);
}

// NOLINTEND(misc-definitions-in-headers)

}  // namespace ksubset::gpu
