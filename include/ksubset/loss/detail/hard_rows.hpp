#pragma once

#include <algorithm>
#include <limits>

#include "ksubset/esp/detail/gradient_writer.hpp"
#include "ksubset/loss/detail/loss_objective.hpp"

namespace ksubset::detail {

/// The hard loss needs one item a row, the k-th rival. Lane maxima narrow the search to a few more
/// than k items; the general path searches them all.
template <class Real, class N>
class HardWorker {
 public:
  HardWorker(Arena& arena, const RowKernels<Real>& kernels, bool narrow, const Batch& batch,
             const LossObjective& objective, const RowFactor& factor)
      : batch_(batch),
        objective_(objective),
        factor_(factor),
        narrow_(narrow),
        buffer_(arena, kernels, batch.scores.cols, batch.k + 1),
        own_record_(arena.take<double>(kHardRecord.size())) {}

  double run(Index begin, Index end) {
    double total = 0;
    for (Index row = begin; row < end; ++row) {
      const RowStart start = objective_.start(row);
      const Item rival = start.read ? kth_rival(row, start.label) : Item{kNaN, -1};
      const Record record = batch_.records != nullptr ? Record(batch_.records, kHardRecord, row)
                                                      : Record(own_record_, kHardRecord);
      total += objective_.finish_hard<N>(SoloTeam(), batch_, row, start, rival, record).value;
      if (!batch_.gradient.given()) continue;
      write_fill(batch_.gradient, row, record.fill());
      write_fixes(record, factor_(row) * record.weight(), batch_.gradient, row);
    }
    return total;
  }

 private:
  [[nodiscard]] Item kth_rival(Index row, Index label) const {
    Real* const scores = buffer_.values;
    if (!buffer_.load(batch_.scores, row, scores)) return {kNaN, -1};
    const auto masked = static_cast<Real>(-kInf);
    const Real bound =
        greater(narrow_ ? buffer_.threshold(scores) : masked, std::numeric_limits<Real>::lowest());
    scores[label] = masked;
    Index* const listed = buffer_.listed;
    const Index count =
        buffer_.kernels.list_from(scores, buffer_.cols, bound, buffer_.flags, listed);
    if (count < batch_.k) return {-kInf, -1};
    Index* const kth = listed + batch_.k - 1;
    std::nth_element(listed, kth, listed + count, [scores](Index a, Index b) {
      return Item{scores[a], a} < Item{scores[b], b};
    });
    return {scores[*kth], *kth};
  }

  const Batch& batch_;
  const LossObjective& objective_;
  const RowFactor& factor_;
  bool narrow_;
  RowBuffer<Real> buffer_;
  double* own_record_;
};

}  // namespace ksubset::detail
