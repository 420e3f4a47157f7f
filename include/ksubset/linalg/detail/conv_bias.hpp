#pragma once

#include "ksubset/linalg/detail/dense_pass.hpp"

// The gradient of a bias: each channel's sum, in double, a vector of channels at a time.

namespace ksubset::detail {

inline void sum_channels_plainly(const InputTensor& x, const AnyOutput& sums) {
  for (Index c = 0; c < x.shape.c; ++c) {
    double sum = 0;
    for (Index n = 0; n < x.shape.n; ++n) {
      for (Index h = 0; h < x.shape.h; ++h) {
        for (Index w = 0; w < x.shape.w; ++w) sum += x.get(n, c, h, w);
      }
    }
    sums.set(c, 0, sum);
  }
}

inline void sum_channels(const char* function, const InputTensor& x, const AnyOutput& sums,
                         const Execution& execution) {
  const Path path = resolve_path(function, execution.path);
  if (path == Path::general || is_half(x.type)) return sum_channels_plainly(x, sums);
  constexpr Index kRun = 128;
  constexpr Index kVectors = 4;
  constexpr Index kWidest = 64;
  const ConvKernels& kernels = conv_kernels(path, x.type);
  const Index span = kVectors * kernels.lanes;
  const Index pixels = x.shape.h * x.shape.w;
  const Index workers = useful_threads(execution, 4 * static_cast<double>(x.shape.count()));
  share_tasks(execution.executor, workers, ceil_div(x.shape.c, span), [&](Index task, Index) {
    alignas(kWidest) std::byte buffer[kRun * kWidest];
    double totals[kVectors * kWidest / sizeof(float)] = {};
    Index items[kRun];
    Index places[kRun];
    const Index channels = lesser(span, x.shape.c - task * span);
    for (Index first = 0; first < pixels; first += kRun) {
      const Index count = lesser(kRun, pixels - first);
      for (Index i = 0; i < count; ++i) {
        items[i] = x.offset(0, 0, (first + i) / x.shape.w, (first + i) % x.shape.w);
        places[i] = i * kernels.lanes;
      }
      for (Index n = 0; n < x.shape.n; ++n) {
        for (Index c = 0; c < channels; c += kernels.lanes) {
          const LaneSet lanes{x.offset(n, task * span + c, 0, 0), x.strides.c,
                              lesser(kernels.lanes, channels - c)};
          kernels.read(x.data, {lanes, items, count}, {}, places, nullptr, buffer);
          kernels.add_up(buffer, count, totals + c);
        }
      }
    }
    for (Index c = 0; c < channels; ++c) sums.set(task * span + c, 0, totals[c]);
  });
}

}  // namespace ksubset::detail
