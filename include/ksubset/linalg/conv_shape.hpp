#pragma once

#include <cstdint>

#include "ksubset/core/error.hpp"
#include "ksubset/linalg/tensor.hpp"

// The geometry of a convolution, and the checks that every back end shares. With g the group of o,
//   y[n, o, p, q] = bias[o] + sum over i, r, s of weight[o, i, r, s] *
//       x[n, g * I + i, p * stride.h - padding.h + r * dilation.h, q * stride.w - ...].

namespace ksubset {

/// A number for the height and one for the width. One number stands for both.
struct HeightWidth {
  Index h;
  Index w;

  KSUBSET_HD constexpr HeightWidth(Index both) : h(both), w(both) {}
  KSUBSET_HD constexpr HeightWidth(Index height, Index width) : h(height), w(width) {}

  friend constexpr bool operator==(const HeightWidth&, const HeightWidth&) = default;
  friend std::ostream& operator<<(std::ostream& out, const HeightWidth& pair) {
    return out << '(' << pair.h << ", " << pair.w << ')';
  }
};

struct ConvOptions {
  HeightWidth stride = 1;
  /// Zeros on each side.
  HeightWidth padding = 0;
  HeightWidth dilation = 1;
  Index groups = 1;

  friend constexpr bool operator==(const ConvOptions&, const ConvOptions&) = default;
};

namespace detail {

enum class ConvPass : std::uint8_t { forward, grad_input, grad_weight };

/// A convolution whose shapes agree.
struct ConvShape : ConvOptions {
  Dims input;
  Dims weight;
  Dims output;

  [[nodiscard]] KSUBSET_HD constexpr Index group_inputs() const { return weight.c; }
  [[nodiscard]] KSUBSET_HD constexpr Index group_outputs() const { return weight.n / groups; }
  [[nodiscard]] KSUBSET_HD constexpr Index taps() const { return weight.h * weight.w; }
  /// The input row that output row `p` reads at filter row `r`. It may lie in the padding.
  [[nodiscard]] KSUBSET_HD constexpr Index input_row(Index p, Index r) const {
    return p * stride.h - padding.h + r * dilation.h;
  }
  [[nodiscard]] KSUBSET_HD constexpr Index input_col(Index q, Index s) const {
    return q * stride.w - padding.w + s * dilation.w;
  }

  friend constexpr bool operator==(const ConvShape&, const ConvShape&) = default;
};

/// Sizes and options stay below this, so that the product of any two fits in an Index.
inline constexpr Index kMostConvSize = (Index{1} << 31) - 1;

inline void check_conv_option(const char* function, const char* name, HeightWidth value,
                              Index least) {
  if (lesser(value.h, value.w) < least || greater(value.h, value.w) > kMostConvSize) {
    fail(function, name, " is ", value, ", but must be from ", least, " to ", kMostConvSize);
  }
}

inline ConvShape conv_shape(const char* function, const Dims& input, const Dims& weight,
                            const ConvOptions& options) {
  check_conv_option(function, "stride", options.stride, 1);
  check_conv_option(function, "padding", options.padding, 0);
  check_conv_option(function, "dilation", options.dilation, 1);
  const Index groups = options.groups;
  if (groups < 1) fail(function, "groups is ", groups, ", but must be at least 1");

  const auto mismatch = [&](auto... why) {
    fail(function, "input is ", input, " and weight is ", weight, ", but ", why...);
  };
  for (int axis = 0; axis < 4; ++axis) {
    if (lesser(input[axis], weight[axis]) < 0 || greater(input[axis], weight[axis]) > kMostConvSize)
      mismatch("sizes must be from 0 to ", kMostConvSize);
  }
  if (weight.h == 0 || weight.w == 0) mismatch("a filter must have at least one tap");
  if (input.c % groups != 0) {
    mismatch(input.c, " input channels do not divide into ", groups, " groups");
  }
  if (weight.n % groups != 0) mismatch(weight.n, " filters do not divide into ", groups, " groups");
  if (input.c / groups != weight.c) {
    mismatch("with groups = ", groups, " each filter must have ", input.c / groups, " channels");
  }
  const HeightWidth reach{(weight.h - 1) * options.dilation.h + 1,
                          (weight.w - 1) * options.dilation.w + 1};
  const HeightWidth padded{input.h + 2 * options.padding.h, input.w + 2 * options.padding.w};
  if (reach.h > padded.h || reach.w > padded.w) {
    mismatch("the dilated filter, ", reach, ", is larger than the padded image, ", padded);
  }
  const Dims output{input.n, weight.n, (padded.h - reach.h) / options.stride.h + 1,
                    (padded.w - reach.w) / options.stride.w + 1};
  double items = 1;
  for (int axis = 0; axis < 4; ++axis)
    items *= static_cast<double>(greater<Index>(output[axis], 1));
  if (items > 0x1p59) mismatch("the output, ", output, ", is too large");
  return {options, input, weight, output};
}

/// The shape of a pass over these three tensors, each of which may be a gradient. They must agree
/// in shape and type. The names are the caller's.
inline ConvShape conv_shape(const char* function, ConvPass pass, const InputTensor& input,
                            const InputTensor& weight, const InputTensor& output,
                            const ConvOptions& options) {
  const char* const names[] = {pass == ConvPass::grad_input ? "grad_input" : "input",
                               pass == ConvPass::grad_weight ? "grad_weight" : "weight",
                               pass == ConvPass::forward ? "output" : "grad_output"};
  const ConvShape shape = conv_shape(function, input.shape, weight.shape, options);
  if (output.shape != shape.output) {
    fail(function, names[2], " is ", output.shape, ", but must be ", shape.output, " for input ",
         input.shape, " and weight ", weight.shape);
  }
  const InputTensor* const tensors[] = {&input, &weight, &output};
  for (int i = 0; i < 3; ++i) {
    if (tensors[i]->data == nullptr && tensors[i]->shape.count() != 0) {
      fail(function, names[i], " has no data");
    }
    if (tensors[i]->type != input.type) {
      fail(function, names[0], " is ", type_name(input.type), ", but ", names[i], " is ",
           type_name(tensors[i]->type));
    }
  }
  return shape;
}

/// A bias or its gradient, unless left out, has an item for each filter.
template <class Void>
void check_bias(const char* function, const char* name, const AnyView<Void>& bias,
                const Dims& weight) {
  if (!bias.given()) return;
  if (bias.rows != weight.n || bias.cols != 1) {
    fail(function, name, " is (", bias.rows, ", ", bias.cols, ") and weight is ", weight,
         ", but it must be a vector of ", weight.n);
  }
  if (bias.data == nullptr && weight.n != 0) fail(function, name, " has no data");
}

}  // namespace detail

/// (N, O, P, Q) for an input (N, C, H, W) and a weight (O, C / groups, R, S). Throws
/// std::invalid_argument, naming both shapes, if they do not fit each other and the options.
[[nodiscard]] inline Dims conv2d_output_shape(const Dims& input, const Dims& weight,
                                              const ConvOptions& options = {}) {
  return detail::conv_shape("conv2d_output_shape", input, weight, options).output;
}

}  // namespace ksubset
