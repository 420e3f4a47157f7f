#pragma once

#include "ksubset/distillation/detail/call.hpp"
#include "ksubset/distillation/detail/segments.hpp"

// One row of either pass of the distillation loss, for the CPU and the GPU. It needs no memory.

namespace ksubset::detail {

template <class Real, class Team, class Passes>
class DistillationRow {
 public:
  KSUBSET_HD DistillationRow(const Team& team, const Passes& passes, const DistillationCall& call,
                             Index at)
      : team_(team),
        passes_(passes),
        call_(call),
        at_(at),
        row_(call.logits, at, call.options.temperature) {}

  KSUBSET_HD void run() const { call_.is_backward ? backward() : forward(); }

 private:
  static constexpr Real kHighest = static_cast<Real>(kInf);

  [[nodiscard]] KSUBSET_HD Index width() const { return call_.targets.index.cols; }

  /// NaN for a bad entry, and 0 for padding.
  [[nodiscard]] KSUBSET_HD double weight_of(Index j) const {
    const Index token = call_.targets.index(at_, j);
    const double weight = call_.targets.weight.get(at_, j);
    return !call_.is_valid(token, weight) ? kNaN : token < 0 ? 0 : weight;
  }

  /// The entry's place among these logits, or -1 if it has no weight there.
  [[nodiscard]] KSUBSET_HD Index column_of(Index j) const {
    if (!(weight_of(j) > 0)) return -1;
    const Index column = call_.targets.index(at_, j) - call_.options.first_token;
    return column < call_.logits.cols ? greater<Index>(column, -1) : -1;
  }

  KSUBSET_HD void forward() const {
    double weight = 0;
    for (Index j = team_.rank(); j < width(); j += team_.size()) weight += weight_of(j);
    weight = team_.sum(weight);
    if (!(weight > 0)) return write_summary(weight, 0, 0, weight);

    Real running = -kHighest;
    double mass = 0;
    int faults = 0;
    for_segments(team_, row_.segments(), [&](const auto& group, Index s) {
      const Segment<Real> found = passes_.summarize(group, row_, s, running, kHighest);
      if (found.top > running) mass *= row_.ratio(running, found.top);
      running = found.top;
      if (group.rank() == 0) mass += found.mass;
      faults |= found.above > 0 ? 1 : 0;
    });
    const Real top = team_.max(running);
    const double log_mass = log(team_.sum(mass * row_.ratio(running, top)));
    const bool whole = call_.logits.cols == call_.options.vocabulary;
    if (team_.max(faults) > 0 || (whole && top == -kHighest)) {
      return write_summary(kNaN, 0, kNaN, weight);
    }

    double loss = 0;
    double held = 0;
    for (Index j = team_.rank(); j < width(); j += team_.size()) {
      const Index column = column_of(j);
      if (column < 0) continue;
      const double x = row_[column];
      loss += x == -kInf ? kInf : weight_of(j) * ((top - x) / row_.temperature + log_mass);
      held += weight_of(j);
    }
    loss = team_.sum(loss);
    write_summary(loss, top, log_mass, team_.sum(held));
  }

  KSUBSET_HD void write_summary(double loss, double top, double log_mass, double weight) const {
    if (team_.rank() != 0) return;
    call_.summary_out(at_, kRowLoss) = loss;
    call_.summary_out(at_, kRowTop) = top;
    call_.summary_out(at_, kRowLogMass) = log_mass;
    call_.summary_out(at_, kRowWeight) = weight;
  }

  KSUBSET_HD void backward() const {
    const AnyOutput& out = call_.gradient;
    const double top = call_.summary_in(at_, kRowTop);
    const double share =
        call_.summary_in(at_, kRowWeight) * exp(-call_.summary_in(at_, kRowLogMass));
    const double slope = call_.upstream.get(at_) / row_.temperature;
    if (!(share > 0)) {  // The row has no targets, or a fault.
      for (Index i = team_.rank(); i < out.cols; i += team_.size()) out.set(at_, i, share);
      return;
    }
    passes_.write_ratios(team_, row_, static_cast<Real>(top), static_cast<Real>(slope * share), out,
                         out.row_offset(at_));
    team_.sync();

    // A target's slope is a difference, so it is rounded once, afresh. A token may come again: it
    // belongs to one member, and NaN marks it as not yet seen.
    for (int pass = 0; pass < 2; ++pass) {
      for (Index j = 0; j < width(); ++j) {
        if ((call_.targets.index(at_, j) & (team_.size() - 1)) != team_.rank()) continue;
        const Index column = column_of(j);
        if (column < 0) continue;
        const double seen = out.get(at_, column);
        const double dense = seen == seen ? seen : slope * share * row_.ratio(row_[column], top);
        out.set(at_, column, pass == 0 ? kNaN : dense - slope * weight_of(j));
      }
    }
  }

  Team team_;
  Passes passes_;
  const DistillationCall& call_;
  Index at_;
  LogitRow<Real> row_;
};

}  // namespace ksubset::detail
