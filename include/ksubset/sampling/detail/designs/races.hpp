#pragma once

#include "ksubset/sampling/detail/cpu_design.hpp"
#include "ksubset/sampling/detail/race.hpp"

namespace ksubset::detail {

template <Design D>
  requires(D == Design::successive || D == Design::priority)
class CpuDesign<D> {
 public:
  void set_up(const CpuRow& row, const SampleScratch& /*scratch*/) {
    race_ = {row.inclusion(Race<D>::candidates(row.k))};
  }

  [[nodiscard]] Drawn<ArrivalProbability<D>> draw(const CpuRow& row, const Draws& draws,
                                                  const SampleScratch& scratch) const {
    return draw_earliest(row, race_, draws, scratch);
  }

 private:
  Race<D> race_;
};

}  // namespace ksubset::detail
