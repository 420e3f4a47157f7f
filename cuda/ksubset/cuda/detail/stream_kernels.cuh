#pragma once

#include "ksubset/cuda/detail/packs.cuh"
#include "ksubset/cuda/detail/team.cuh"

// The two kernels that touch every item. Both cut the batch into equal pieces without regard to
// rows, so many short rows and a few very long ones fill the device alike.

namespace ksubset::gpu::detail {

inline constexpr int kStreamBlock = 256;
/// Threads that summarise one segment.
inline constexpr int kSegmentLanes = 8;

template <class T, bool Tangent>
__global__ __launch_bounds__(kStreamBlock, Tangent ? 2 : 4) void summarise_kernel(
    const __grid_constant__ Batch batch, const __grid_constant__ Temperature temperature,
    const Segments segments) {
  using Real = RealOf<T>;
  using Held = Packs<T>;
  const Index tasks = batch.scores.rows * segments.count;
  const Index own = (Index{blockIdx.x} * kStreamBlock + threadIdx.x) / kSegmentLanes;
  // Spare threads repeat the last segment, so that every lane takes part in the shuffles.
  const Index task = lesser(own, tasks - 1);
  const int lane = threadIdx.x % kSegmentLanes;
  Index row;
  Index segment;
  divide(task, segments.count, row, segment);
  const auto scores = Held::row_of(batch.scores.as<T>(), batch.scores, row);
  const Index begin = (segment << segments.log_length) - lead_of(batch.scores, row);
  const Real scale = binary_scale<Real>(temperature.scale());

  Summary<Real, Tangent> summary;
  for (int done = 0; done < segments.length(); done += kSegmentLanes * Held::kItems) {
    const Held held{begin + done + lane * Held::kWidth, kSegmentLanes * Held::kWidth};
    Real items[Held::kItems];
    Real tangents[Held::kItems] = {};
    held.load(scores, static_cast<Real>(-kInf), items);
    if constexpr (Tangent)
      held.load(Held::row_of(batch.tangent.as<T>(), batch.tangent, row), 0, tangents);
    summary.add(items, tangents, scale);
  }

  Real top = summary.top;
#pragma unroll
  for (int gap = 1; gap < kSegmentLanes; gap *= 2)
    top = greater(top, __shfl_xor_sync(~0U, top, gap));
  summary.raise(top, scale);
#pragma unroll
  for (int gap = 1; gap < kSegmentLanes; gap *= 2) {
#pragma unroll
    for (Real& sum : summary.sums.at) sum += __shfl_xor_sync(~0U, sum, gap);
  }
  if (lane != 0 || own != task) return;
  static_cast<Real*>(segments.tops)[task] = summary.checked_top();
  static_cast<PowerSums<Real, Tangent>*>(segments.sums)[task] = summary.sums;
}

/// A team of `lanes` threads writes a piece of a row: `rounds` times what its threads hold.
struct Pieces {
  int log_lanes;
  int rounds;
  Index per_row;
  /// Whether neighbouring teams take neighbouring rows, for a batch that is stored by columns.
  bool down_rows;
};

/// Writes gradients from records.
template <class T, bool Tangent, bool Long>
__global__ __launch_bounds__(
    kStreamBlock, Tangent ? 2
                  : sizeof(T) == 4 && !Long
                      ? 4
                      : 3) void gradient_kernel(const __grid_constant__ Batch batch,
                                                const double* __restrict__ records,
                                                const RecordShape shape,
                                                const __grid_constant__ RowFactor row_factor,
                                                const Pieces pieces) {
  using Real = RealOf<T>;
  using Held = Packs<T>;
  // Last rows first: those are the ones that summarise_kernel left in the cache.
  const Index task =
      (Index{gridDim.x - 1 - blockIdx.x} * kStreamBlock + threadIdx.x) >> pieces.log_lanes;
  if (task >= batch.scores.rows * pieces.per_row) return;
  const WarpTeam team(1 << pieces.log_lanes);
  Index row;
  Index piece;
  if (pieces.down_rows) {
    divide(task, batch.scores.rows, piece, row);
  } else {
    divide(task, pieces.per_row, row, piece);
  }
  const int round_items = team.size() * Held::kItems;
  const Index begin = piece * pieces.rounds * round_items - lead_of(batch.scores, row);
  const Index end = lesser(begin + pieces.rounds * round_items, batch.scores.cols);
  const auto out = Held::row_of(batch.gradient.as<T>(), batch.gradient, row);
  const Record record(records, shape, row);
  const double factor = row_factor(row) * record.weight();
  const auto held_at = [&](Index col) {
    return Held{col + team.rank() * Held::kWidth, team.size() * Held::kWidth};
  };

  Real items[Held::kItems];
  if (record.has_polynomial()) {
    const ItemGradient<Real, Tangent, Long> gradient(record, factor);
    const auto scores = Held::row_of(batch.scores.as<T>(), batch.scores, row);
    for (Index col = begin; col < end; col += round_items) {
      Real tangents[Held::kItems] = {};
      held_at(col).load(scores, static_cast<Real>(-kInf), items);
      if constexpr (Tangent)
        held_at(col).load(Held::row_of(batch.tangent.as<T>(), batch.tangent, row), 0, tangents);
      gradient.apply(items, tangents);
      held_at(col).store(out, items);
    }
  } else {
#pragma unroll
    for (Real& item : items) item = static_cast<Real>(record.fill());
    for (Index col = begin; col < end; col += round_items) held_at(col).store(out, items);
  }
  team.sync();
  record.for_fixes(greater<Index>(begin, 0), end, team.rank(), team.size(),
                   [&](Index col, double value) { out[col] = convert<T>(factor * value); });
}

}  // namespace ksubset::gpu::detail
