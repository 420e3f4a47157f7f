#pragma once

#include "ksubset/core/simd/simd.hpp"
#include "ksubset/core/team.hpp"
#include "ksubset/distillation/detail/segments.hpp"

#define KSUBSET_SIMD_BODY "ksubset/distillation/detail/segment_kernels.inc"
#include "ksubset/core/simd/for_each_target.inc"

namespace ksubset::detail {

/// The interface of ThreadPasses, for one CPU thread.
template <class Real>
struct VectorPasses {
  Path path;

  [[nodiscard]] Segment<Real> summarize(SoloTeam /*group*/, const LogitRow<Real>& row,
                                        Index segment, Real floor, Real ceiling) const {
    Real masses[kSegmentTokens];
    return KSUBSET_FOR_PATH(path, SegmentPasses<Real>::summarize)(row, segment, floor, ceiling,
                                                                  masses);
  }

  [[nodiscard]] Index locate(const LogitRow<Real>& row, Index segment, Real top, Real ceiling,
                             double point) const {
    return KSUBSET_FOR_PATH(path, SegmentPasses<Real>::locate)(row, segment, top, ceiling, point);
  }

  void write_ratios(SoloTeam /*team*/, const LogitRow<Real>& row, Real top, Real factor,
                    const AnyOutput& out, Index offset) const {
    KSUBSET_FOR_PATH(path, SegmentPasses<Real>::write_ratios)(row, top, factor, out, offset);
  }
};

}  // namespace ksubset::detail
