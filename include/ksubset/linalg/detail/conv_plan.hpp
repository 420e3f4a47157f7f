#pragma once

#include <numeric>

#include "ksubset/core/arena.hpp"
#include "ksubset/linalg/detail/conv_call.hpp"
#include "ksubset/linalg/detail/conv_kernels.hpp"

// Every pass, in any layout, as a matrix product whose rows and summed steps are tables of offsets:
//
//   result[row, column] = sum over steps of staged[row + step] * right[step, column].
//
// `staged` is the left operand of one group, copied once with its zero padding and with a vector of
// channels at each pixel. The rows are pixels and the steps are (channel, tap), or the other way
// round for the weight gradient. A strided input gradient is one such product for each phase: the
// pixels with the same remainders, which meet the same taps. Where a group has too few columns to
// fill a vector, the lanes are neighbouring groups instead.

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
    }
  }

  [[nodiscard]] Index staged_size() const { return size_; }
  /// The position in the left operand of a staged one, or -1 in the padding.
  [[nodiscard]] Index source(Index staged) const {
    const Index at = origin_ + staged * spacing_;
    return at >= 0 && at < (transposed_ ? outputs_ : inputs_) ? at : -1;
  }
  [[nodiscard]] Index phases() const { return transposed_ ? lesser(stride_, inputs_) : 1; }

  [[nodiscard]] Progression pixels(Index phase) const {
    if (transposed_) return {ceil_div(inputs_ - phase, stride_), 0, 1, phase, stride_};
    return {outputs_, 0, stride_ / spacing_};
  }

  [[nodiscard]] Progression taps(Index phase) const {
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
  bool transposed_;
  Index inputs_, outputs_, taps_, stride_, padding_, dilation_;
  Index origin_ = 0;
  Index spacing_ = 1;
  Index size_ = 0;
};

/// The rows or the steps of a product: `slices` runs of `inner`, with two offsets for each.
struct OffsetTable {
  Index slices = 0;
  Index inner = 0;
  Index* staged = nullptr;
  Index* tensor = nullptr;

  [[nodiscard]] Index size() const { return slices * inner; }
};

struct ConvPhase {
  OffsetTable rows;
  OffsetTable steps;
};

/// How far apart a tensor's groups, columns and slices are.
struct OperandStrides {
  Index group;
  Index column;
  Index slice;
};

/// An odd count of cache lines, in elements, so that buffers this far apart share few cache sets.
inline Index odd_pitch(Index elements, Index element_bytes) {
  return (ceil_div(elements * element_bytes, 64) | 1) * 64 / element_bytes;
}

/// The geometry of a pass for vectors of `lanes`. A unit is a group, or if `lanewise`, a vector of
/// groups. Its staged copy is `images` x `planes` planes of vectors.
struct ConvPlan {
  const ConvCall& call;
  ConvAxis height;
  ConvAxis width;
  Index lanes;
  bool by_image;
  bool lanewise;
  Index units;
  Index vectors;
  Index images;
  /// Of one group in the left operand: all that it has, and those that are staged.
  Index group_channels;
  Index channels;
  Index planes;
  Index plane_pitch;
  OperandStrides right{};
  OperandStrides result{};
  Index phase_count;

  // What `lay_out` makes room for and `fill` writes.
  ConvPhase* phases = nullptr;
  /// The staged pixels that come from the tensor, and then those that are padding.
  Index* places = nullptr;
  Index* sources = nullptr;
  Index sourced = 0;

  ConvPlan(const ConvCall& conv, Index lane_count)
      : call(conv),
        height(conv, 2),
        width(conv, 3),
        lanes(lane_count),
        by_image(conv.pass == ConvPass::grad_weight),
        lanewise(lanes_are_groups()),
        units(lanewise ? ceil_div(conv.shape.groups, lanes) : conv.shape.groups),
        vectors(lanewise ? conv.columns() : ceil_div(conv.columns(), lanes)),
        images(by_image ? conv.slices() : conv.left.shape.n),
        group_channels(conv.left.shape.c / conv.shape.groups),
        channels(by_image ? group_channels : conv.slices()),
        planes(lanewise ? channels : ceil_div(channels, lanes)),
        plane_pitch(odd_pitch(staged_pixels() * lanes, conv.left.element_bytes())),
        phase_count(height.phases() * width.phases()) {
    const Dims& b = call.right.strides;
    const Dims& c = call.result.strides;
    const Index outputs = call.shape.group_outputs();
    right = call.pass == ConvPass::forward ? OperandStrides{outputs * b.n, b.n, b.c}
            : by_image                     ? OperandStrides{outputs * b.c, b.c, b.n}
                                           : OperandStrides{outputs * b.n, b.c, b.n};
    result = by_image ? OperandStrides{outputs * c.n, c.n, c.c}
                      : OperandStrides{call.columns() * c.c, c.c, c.n};
  }

  [[nodiscard]] Index staged_pixels() const { return height.staged_size() * width.staged_size(); }
  [[nodiscard]] Index staged_elements() const { return images * planes * plane_pitch; }
  /// The first phase has the most pixels.
  [[nodiscard]] Index most_rows() const {
    return by_image ? channels * call.shape.taps()
                    : images * height.pixels(0).count * width.pixels(0).count;
  }
  /// Over all phases.
  [[nodiscard]] Index all_steps() const { return by_image ? all_pixels() : all_taps(); }

  /// The columns of a unit's vector in the right operand or the result.
  [[nodiscard]] LaneSet columns(const OperandStrides& strides, Index unit, Index vector) const {
    if (lanewise) {
      return {unit * lanes * strides.group + vector * strides.column, strides.group,
              lesser(lanes, call.shape.groups - unit * lanes)};
    }
    return {unit * strides.group + vector * lanes * strides.column, strides.column,
            lesser(lanes, call.columns() - vector * lanes)};
  }

  /// The channels of the left operand that go into one plane.
  [[nodiscard]] LaneSet plane(Index unit, Index image, Index number) const {
    const Index* const picked = call.picked.index;
    const Index stride = call.left.strides.c;
    LaneSet set = columns({group_channels * stride, stride, 0}, unit, number);
    if (!lanewise) set.count = lesser(lanes, channels - number * lanes);
    if (picked != nullptr && !by_image) {
      set.first = unit * group_channels * stride;
      set.pick = picked + unit * channels + number * lanes;
    }
    set.first += (picked != nullptr && by_image ? picked[image] : image) * call.left.strides.n;
    return set;
  }

  void lay_out(Arena& arena) {
    phases = arena.take<ConvPhase>(phase_count);
    places = arena.take<Index>(staged_pixels());
    sources = arena.take<Index>(staged_pixels());
    offsets_ = arena.take<Index>(2 * (all_pixels() + all_taps() + 4 * kSpareRows * phase_count));
  }

  void fill() {
    Index padding = staged_pixels();
    for (Index row = 0; row < height.staged_size(); ++row) {
      const Index h = height.source(row);
      for (Index col = 0; col < width.staged_size(); ++col) {
        const Index w = width.source(col);
        const Index place = (row * width.staged_size() + col) * lanes;
        if (h < 0 || w < 0) {
          places[--padding] = place;
        } else {
          places[sourced] = place;
          sources[sourced++] = call.left.offset(0, 0, h, w);
        }
      }
    }
    for (Index phase = 0; phase < phase_count; ++phase) {
      const Index h = phase / width.phases();
      const Index w = phase % width.phases();
      const OffsetTable pixels = table(true, height.pixels(h), width.pixels(w));
      const OffsetTable taps = table(false, height.taps(h), width.taps(w));
      phases[phase] = by_image ? ConvPhase{taps, pixels} : ConvPhase{pixels, taps};
    }
  }

 private:
  /// Groups that pick their own channels cannot share a table.
  [[nodiscard]] bool lanes_are_groups() const {
    if (call.picked.index != nullptr && !by_image) return false;
    const auto filled = [this](Index count) {
      return static_cast<double>(count) / static_cast<double>(round_up(count, lanes));
    };
    // With several columns, a vector of groups is scattered in either layout, and slower to move.
    return filled(call.shape.groups) * (call.columns() == 1 ? 0.9 : 0.45) > filled(call.columns());
  }

  [[nodiscard]] Index all_pixels() const {
    const Dims& size = call.pass == ConvPass::grad_input ? call.shape.input : call.shape.output;
    return images * size.h * size.w;
  }
  [[nodiscard]] Index all_taps() const { return channels * call.shape.taps(); }

  /// (image, pixel), or else (channel, tap).
  OffsetTable table(bool of_pixels, const Progression& rows, const Progression& cols) {
    const bool summed = of_pixels == by_image;
    const Dims& strides = summed ? call.right.strides : call.result.strides;
    const Index slice_stride = summed ? right.slice : result.slice;
    OffsetTable made{of_pixels ? images : channels, rows.count * cols.count};
    const Index room = made.size() + 2 * kSpareRows;
    made.staged = offsets_;
    made.tensor = offsets_ + room;
    offsets_ += 2 * room;
    Index at = 0;
    for (Index slice = 0; slice < made.slices; ++slice) {
      const Index base = of_pixels  ? slice * planes * plane_pitch
                         : lanewise ? slice * plane_pitch
                                    : slice / lanes * plane_pitch + slice % lanes;
      for (Index r = 0; r < rows.count; ++r) {
        const Index row = rows.staged_first + r * rows.staged_step;
        const Index staged = base + (row * width.staged_size() + cols.staged_first) * lanes;
        const Index tensor = slice * slice_stride + (rows.first + r * rows.step) * strides.h +
                             cols.first * strides.w;
        for (Index c = 0; c < cols.count; ++c, ++at) {
          made.staged[at] = staged + c * cols.staged_step * lanes;
          made.tensor[at] = tensor + c * cols.step * strides.w;
        }
      }
    }
    for (; at < room; ++at) made.staged[at] = 0;
    return made;
  }

  Index* offsets_ = nullptr;
};

}  // namespace ksubset::detail
