#pragma once

#include <algorithm>
#include <cstring>
#include <new>

#include "ksubset/core/arena.hpp"
#include "ksubset/esp/detail/row_buffer.hpp"
#include "ksubset/esp/detail/small_chain.hpp"

// Solving one row is a string of steps that each wait for the last, so here a group of short rows
// is transposed and each SIMD lane takes one. The time does not depend on the scores.

namespace ksubset::detail {

inline constexpr int kMostLanes = 16;
inline constexpr int kMostPlaces = 2 * kShortTerms;
inline constexpr Index kChainBytes = 28 << 10;

/// What LaneSolver and the kernels hand each other.
struct ShortGroup {
  Index cols;
  float scale;
  RecordShape shape;
  /// Each lane's row, at least four floats long, and its label or -1.
  const float* rows[kMostLanes];
  Index label[kMostLanes];
  /// A row may stand for a longer one, whose other items are at most `floor` and have the power
  /// sums `base`, counted from it. Then 2k - 1 items must reach the floor.
  float floor[kMostLanes];
  float base[kShortTerms * kMostLanes];
  /// The scores by columns; the weights by rows, `stride` apart; a bit for each head item.
  float* tile;
  float* weights;
  Index stride;
  std::uint32_t* head_bits;
  void* chains;
  /// The next group's scores and this one's gradients.
  Lookahead input;
  Lookahead output;

  /// From `solve`. A row is clean without NaN and +inf; `finite` counts the places it fills.
  std::int32_t clean[kMostLanes];
  std::int32_t finite[kMostLanes];
  float shift[kMostLanes];
  float floor_weight[kMostLanes];
  float level[kMostLanes][kMostPlaces];
  double ratio[kShortTerms][kMostLanes];

  /// For `differentiate`, which sets the heads' fixes in each record that is not null.
  double upstream[kShortTerms + 1][kMostLanes];
  double* records[kMostLanes];
  double coefficients[kShortTerms][kMostLanes];
  Index heads[kMostLanes];
};

struct CondenseArguments {
  float floor;
  float scale;
  /// A lane's first element of ShortGroup::base.
  float* base;
  std::uint64_t* flags;
  Index* listed;
  Lookahead input;
  Lookahead output;
};

struct ShortKernels {
  Index lanes;
  void (*solve)(ShortGroup&);
  void (*differentiate)(ShortGroup&);
  Index (*condense)(float* row, Index size, const CondenseArguments&);
};

}  // namespace ksubset::detail

#define KSUBSET_SIMD_BODY "ksubset/esp/detail/short_kernels.inc"
#include "ksubset/core/simd/for_each_target.inc"

namespace ksubset::detail {

template <class Objective>
class LaneSolver {
 public:
  /// The caller sets `cols`, `rows` and `label`.
  ShortGroup group;

  LaneSolver(Arena& arena, Path path, Index most_cols, const Batch& batch,
             const Objective& objective)
      : batch_(batch),
        objective_(objective),
        scale_(objective.temperature.scale()),
        kernels_(KSUBSET_FOR_PATH(path, short_kernels(batch.k))) {
    group.cols = most_cols;
    group.scale = binary_scale<float>(scale_);
    group.shape = RecordShape::of(batch.scores.cols, batch.k, false);
    group.stride = round_up(most_cols, kGroups);
    group.tile = arena.take<float>(lanes() * group.stride);
    group.weights = arena.take<float>(lanes() * group.stride);
    group.head_bits = arena.take<std::uint32_t>(lanes() * group.stride / 32);
    group.chains = arena.take<std::byte>(kChainBytes);
    group.input = group.output = {reinterpret_cast<char*>(group.tile), 0};
    own_records_ = arena.take<double>(lanes() * group.shape.size());
    std::fill_n(group.label, kMostLanes, -1);
    std::fill_n(group.floor, kMostLanes, static_cast<float>(-kInf));
    std::memset(group.base, 0, sizeof group.base);
    std::memset(group.upstream, 0, sizeof group.upstream);
  }

  [[nodiscard]] Index lanes() const { return kernels_.lanes; }
  [[nodiscard]] float* weights(Index lane) const { return group.weights + lane * group.stride; }

  /// Gives a lane the floor and base of a longer row, whose scores become weights counted from the
  /// floor. Returns how many items are above that, and lists their columns.
  Index condense(Index lane, float* scores, float floor, const RowBuffer<float>& buffer,
                 Lookahead input, Lookahead output) {
    group.floor[lane] = floor;
    return kernels_.condense(
        scores, buffer.cols,
        {floor, group.scale, group.base + lane, buffer.flags, buffer.listed, input, output});
  }

  /// Solves `count` rows from `first` on, and returns the sum of their values.
  double solve(Index first, Index count, const RowStart* starts) {
    std::fill(group.rows + count, group.rows + lanes(), group.rows[0]);
    std::fill_n(group.records, kMostLanes, nullptr);
    kernels_.solve(group);
    double total = 0;
    for (Index lane = 0; lane < count; ++lane) total += evaluate(first + lane, lane, starts[lane]);
    if (batch_.differentiates()) kernels_.differentiate(group);
    return total;
  }

  /// Completes a row's record, if the batch asks for gradients. Its fixes start with those of
  /// group.heads[lane] head items, under their columns in the group.
  [[nodiscard]] Record<double> seal(Index row, Index lane, const RowStart& start) const {
    const Record record = record_of(row, lane);
    if (ends_[lane].slope != Slope::regular) {
      record_constant(SoloTeam(), record, ends_[lane].slope);
      return record;
    }
    for (Index m = 0; m < batch_.k; ++m) record.coefficients()[m] = group.coefficients[m][lane];
    seal_record(record, group.shift[lane], scale_, 1, group.heads[lane], start, ends_[lane]);
    return record;
  }

 private:
  [[nodiscard]] Record<double> record_of(Index row, Index lane) const {
    return batch_.records != nullptr ? Record(batch_.records, group.shape, row)
                                     : Record(own_records_, group.shape, lane);
  }

  double evaluate(Index row, Index lane, const RowStart& start) {
    double level[kShortTerms];
    double ratio[kShortTerms];
    double upstream[kShortTerms + 1];
    Ratios<double> ratios{level, ratio, -1};
    if (start.read && group.clean[lane] != 0) {
      ratios.degree = lesser<Index>(batch_.k, group.finite[lane]);
    }
    for (Index j = objective_.first_ratio(); j < batch_.k; ++j) {
      level[j] = group.level[lane][j];
      ratio[j] = group.ratio[j][lane];
    }
    ends_[lane] = objective_.finish(SoloTeam(), batch_, row, start, ratios, upstream);
    if (ends_[lane].slope == Slope::regular && batch_.differentiates()) {
      for (Index j = objective_.lowest(); j <= batch_.k; ++j) {
        group.upstream[j][lane] = j <= ratios.degree ? upstream[j] : 0;
      }
      group.records[lane] = record_of(row, lane).data;
    }
    return ends_[lane].value;
  }

  const Batch& batch_;
  const Objective& objective_;
  double scale_;
  ShortKernels kernels_;
  RowEnd<double> ends_[kMostLanes];
  double* own_records_;
};

}  // namespace ksubset::detail
