#pragma once

#include "ksubset/core/any_view.hpp"
#include "ksubset/core/simd/scalar.hpp"

// A row of logits is cut into segments, and each is summed against its own largest logit. So one
// read of the row gives its softmax's divisor, and a token is then found within one segment.

namespace ksubset::detail {

inline constexpr Index kSegmentTokens = 256;

template <class Real>
struct LogitRow {
  const AnyInput& logits;
  Index offset;
  double temperature;
  /// 2^(scale * x) is exp(x / temperature).
  Real scale;

  KSUBSET_HD LogitRow(const AnyInput& all, Index row, double t)
      : logits(all),
        offset(all.row_offset(row)),
        temperature(t),
        scale(static_cast<Real>(1 / (kLn2 * t))) {}

  [[nodiscard]] KSUBSET_HD Index segments() const { return ceil_div(logits.cols, kSegmentTokens); }
  [[nodiscard]] KSUBSET_HD Index end_of(Index segment) const {
    return lesser(logits.cols, (segment + 1) * kSegmentTokens);
  }
  KSUBSET_HD Real operator[](Index token) const {
    return logits.load<Real>(offset + token * logits.col_stride);
  }
  /// The probability of logit `x` over that of `top`.
  [[nodiscard]] KSUBSET_HD double ratio(double x, double top) const {
    return x == -kInf ? 0 : exp((x - top) / temperature);
  }
};

/// Of the logits below a ceiling. With none but -inf, `mass` is 0.
template <class Real>
struct Segment {
  /// Their largest, or the floor that was given.
  Real top;
  /// The sum of their `ratio` to that.
  Real mass;
  /// How many others there are. NaN is not below anything.
  int above;
};

/// The passes over logits, a token a thread. segment_kernels.inc has the same for vectors.
template <class Real>
struct ThreadPasses {
  template <class Group>
  KSUBSET_HD static Segment<Real> summarize(const Group& group, const LogitRow<Real>& row,
                                            Index segment, Real floor, Real ceiling) {
    const Index first = segment * kSegmentTokens + group.rank();
    const Index end = row.end_of(segment);
    Segment<Real> own{floor, 0, 0};
    for (Index token = first; token < end; token += group.size()) {
      const Real x = row[token];
      own.above += x < ceiling ? 0 : 1;
      if (x < ceiling) own.top = greater(x, own.top);
    }
    own.top = group.max(own.top);
    for (Index token = first; token < end && own.top > -kInf; token += group.size()) {
      own.mass += power(row, token, own.top, ceiling);
    }
    return {own.top, group.sum(own.mass), group.sum(own.above)};
  }

  /// The token at which the segment's running mass passes `point`, or else the last that has any.
  KSUBSET_HD static Index locate(const LogitRow<Real>& row, Index segment, Real top, Real ceiling,
                                 double point) {
    Index found = -1;
    for (Index token = segment * kSegmentTokens; token < row.end_of(segment) && point >= 0;
         ++token) {
      const Real mass = power(row, token, top, ceiling);
      if (mass > 0) found = token;
      point -= mass;
    }
    return found;
  }

  /// Writes `factor` times each logit's ratio to `top`, from `offset` on.
  template <class Team>
  KSUBSET_HD static void write_ratios(const Team& team, const LogitRow<Real>& row, Real top,
                                      Real factor, const AnyOutput& out, Index offset) {
    with_data<Real>(out, offset, [&](auto* to) {
      for (Index token = team.rank(); token < out.cols; token += team.size()) {
        to[token * out.col_stride] = convert<std::remove_pointer_t<decltype(to)>>(
            factor * power(row, token, top, static_cast<Real>(kInf)));
      }
    });
  }

 private:
  KSUBSET_HD static Real power(const LogitRow<Real>& row, Index token, Real top, Real ceiling) {
    const Real x = row[token];
    return x < ceiling ? scalar::exp2((x - top) * row.scale) : 0;
  }
};

/// Calls `body(group, segment)` for each segment, on one warp of the team.
template <class Team, class Body>
KSUBSET_HD void for_segments(const Team& team, Index segments, Body body) {
  const auto group = team.front(32);
  for (Index s = team.rank() / group.size(); s < segments; s += team.size() / group.size()) {
    body(group, s);
  }
}

}  // namespace ksubset::detail
