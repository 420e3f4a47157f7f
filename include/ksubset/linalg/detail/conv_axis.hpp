#pragma once

#include <numeric>

#include "ksubset/linalg/detail/conv_call.hpp"

// Along one axis of an image: which pixels meet which taps, and where both lie in the staged copy
// of conv_plan.hpp. Each is evenly spaced within a phase.

namespace ksubset::detail {

/// `count` rows or columns, as they lie in the staged image and in the tensor that goes with them.
struct Progression {
  Index count = 0;
  Index staged_first = 0;
  Index staged_step = 0;
  Index first = 0;
  Index step = 1;
};

/// The height or the width of a pass.
class ConvAxis {
 public:
  ConvAxis(const ConvCall& call, int axis)
      : transposed_(call.pass == ConvPass::grad_input),
        inputs_(call.shape.input[axis]),
        outputs_(call.shape.output[axis]),
        taps_(call.shape.weight[axis]),
        stride_(axis == 2 ? call.shape.stride.h : call.shape.stride.w),
        padding_(axis == 2 ? call.shape.padding.h : call.shape.padding.w),
        dilation_(axis == 2 ? call.shape.dilation.h : call.shape.dilation.w) {
    const Index reach = (taps_ - 1) * dilation_;
    if (transposed_) {
      // Division rounds this up if it is negative, and down otherwise: both keep every position.
      origin_ = (padding_ - reach) / stride_;
      size_ = (inputs_ - 1 + padding_) / stride_ - origin_ + 1;
    } else {
      origin_ = -padding_;
      spacing_ = taps_ == 1 ? stride_ : std::gcd(stride_, dilation_);
      size_ = ((outputs_ - 1) * stride_ + reach) / spacing_ + 1;
      inner_begin_ = lesser(ceil_div(padding_, stride_), outputs_);
      inner_end_ = ceil_div(greater<Index>(inputs_ + padding_ - reach, 0), stride_);
      inner_end_ = lesser(inner_end_, outputs_);
    }
  }

  /// Whether only the first output and the last meet padding.
  [[nodiscard]] bool has_thin_borders() const {
    return inner_begin_ <= 1 && inner_end_ >= outputs_ - 1 && inner_end_ > inner_begin_;
  }
  /// From here on, a staged position is one in the input. The borders must be thin.
  void read_in_place() {
    in_place_ = true;
    size_ = 0;
  }

  [[nodiscard]] Index staged_size() const { return size_; }
  /// The staged positions that are not padding, as they lie in the left operand.
  [[nodiscard]] Progression sourced() const {
    const Index begin = lesser(ceil_div(greater<Index>(-origin_, 0), spacing_), size_);
    const Index left = greater<Index>((transposed_ ? outputs_ : inputs_) - origin_, 0);
    const Index end = lesser(ceil_div(left, spacing_), size_);
    return {end - begin, begin, 1, origin_ + begin * spacing_, spacing_};
  }
  [[nodiscard]] Index phases() const {
    if (in_place_) return 1 + inner_begin_ + outputs_ - inner_end_;
    return transposed_ ? lesser(stride_, inputs_) : 1;
  }

  [[nodiscard]] Progression pixels(Index phase) const {
    if (in_place_) {
      const Index first = first_output(phase);
      const Index start = first * stride_ - padding_ + taps(phase).first * dilation_;
      return {phase == 0 ? inner_end_ - inner_begin_ : 1, start, stride_, first};
    }
    if (transposed_) return {ceil_div(inputs_ - phase, stride_), 0, 1, phase, stride_};
    return {outputs_, 0, stride_ / spacing_};
  }

  [[nodiscard]] Progression taps(Index phase) const {
    if (in_place_) {
      const Index start = first_output(phase) * stride_ - padding_;
      const Index first = ceil_div(greater<Index>(-start, 0), dilation_);
      const Index end = lesser(ceil_div(greater<Index>(inputs_ - start, 0), dilation_), taps_);
      return {greater<Index>(end - first, 0), 0, dilation_, first};
    }
    if (!transposed_) return {taps_, 0, dilation_ / spacing_};
    const Index period = stride_ / std::gcd(stride_, dilation_);
    for (Index tap = 0; tap < lesser(taps_, period); ++tap) {
      const Index shifted = phase + padding_ - tap * dilation_;
      if (shifted % stride_ != 0) continue;
      return {ceil_div(taps_ - tap, period), shifted / stride_ - origin_,
              -(period * dilation_ / stride_), tap, period};
    }
    return {};
  }

 private:
  /// In place, the phases are the inner outputs and then each border.
  [[nodiscard]] Index first_output(Index phase) const {
    return phase == 0 ? inner_begin_ : phase <= inner_begin_ ? 0 : inner_end_;
  }

  bool transposed_;
  Index inputs_, outputs_, taps_, stride_, padding_, dilation_;
  Index origin_ = 0;
  Index spacing_ = 1;
  Index size_ = 0;
  /// The outputs that meet no padding.
  Index inner_begin_ = 0;
  Index inner_end_ = 0;
  bool in_place_ = false;
};

}  // namespace ksubset::detail
