#pragma once

#include <cub/block/block_reduce.cuh>

#include "ksubset/cuda/detail/team.cuh"
#include "ksubset/loss/detail/loss_call.hpp"

// The kernels between the two streaming ones: a team for each row, and the sum over rows.

#ifndef KSUBSET_SOLVE_BLOCKS
#define KSUBSET_SOLVE_BLOCKS 1
#endif
namespace ksubset::gpu::detail {

template <class Solver, class Objective>
__global__ __launch_bounds__(kMostTeam, KSUBSET_SOLVE_BLOCKS) void solve_kernel(
    const __grid_constant__ Batch batch, const __grid_constant__ Objective objective,
    const RecordShape shape, const __grid_constant__ Plan<Solver> plan) {
  extern __shared__ uint4 shared_scratch[];
  __shared__ double exchange[kMostTeam / kWarp];
  const DeviceTeam team(plan.geometry.team_size, exchange);
  const Index teams = blockDim.x / team.size();
  const Index in_block = threadIdx.x / team.size();
  const Index first = blockIdx.x * teams + in_block;
  std::byte* const scratch =
      plan.scratch != nullptr
          ? plan.scratch + first * plan.scratch_bytes
          : reinterpret_cast<std::byte*>(shared_scratch) + in_block * plan.scratch_bytes;
  for (Index row = first; row < batch.scores.rows; row += gridDim.x * teams) {
    Arena arena(scratch);
    Solver solver(arena, plan.geometry);
    const double value =
        solver.solve(team, batch, objective, row,
                     Record(batch.records, shape, batch.differentiates() ? row : 0));
    if constexpr (std::is_same_v<Objective, LossObjective>) {
      if (team.rank() == 0) plan.shares[row] = {value, objective.row_weight(row)};
    }
    team.sync();
  }
}

inline constexpr int kReduceBlock = 512;

/// Where the sum of all shares goes.
struct Totals {
  Reduction reduction;
  double* normalizer;
  AnyOutput reduced;
};

/// Many blocks each leave a partial sum; a single block finishes.
template <class = void>
__global__ __launch_bounds__(kReduceBlock) void reduce_kernel(const Share* shares, Index count,
                                                              Share* partials,
                                                              const Totals totals) {
  using Reduce = cub::BlockReduce<Share, kReduceBlock>;
  __shared__ typename Reduce::TempStorage storage;
  const auto add = [](Share a, Share b) { return Share{a.loss + b.loss, a.weight + b.weight}; };
  Share sum{0, 0};
#pragma unroll 4
  for (Index i = blockIdx.x * kReduceBlock + threadIdx.x; i < count; i += gridDim.x * kReduceBlock)
    sum = add(sum, shares[i]);
  sum = Reduce(storage).Reduce(sum, add);
  if (threadIdx.x != 0) return;
  if (gridDim.x > 1) {
    partials[blockIdx.x] = sum;
    return;
  }
  *totals.normalizer = normalizer_for(totals.reduction, sum.weight);
  if (totals.reduced.given()) totals.reduced.set(0, 0, *totals.normalizer * sum.loss);
}

}  // namespace ksubset::gpu::detail
