#pragma once

#include "linalg/conv_routes.hpp"

// The problems that the CPU and GPU benchmarks of sampled products share.

namespace ksubset::bench {

using test::Job;
using test::Pass;

inline constexpr Index kLayers[][2] = {{160, 32}, {320, 16}, {640, 8}};
inline constexpr Design kTimedDesigns[] = {Design::topk, Design::systematic};

/// The three passes of a 3 x 3 layer with padding 1. `make(shape, is_weight)` gives a tensor.
struct LayerJobs {
  Job forward, grad_input, grad_weight;

  template <class Make>
  LayerJobs(Index batch, Index inputs, Index outputs, Index size, Make make) {
    const OutputTensor x = make(Dims{batch, inputs, size, size}, false);
    const OutputTensor w = make(Dims{outputs, inputs, 3, 3}, true);
    const OutputTensor y = make(Dims{batch, outputs, size, size}, false);
    const ConvOptions options{.padding = 1};
    forward = {Pass::forward, x, w, make(y.shape, false), options};
    grad_input = {Pass::grad_input, y, w, make(x.shape, false), options};
    grad_weight = {Pass::grad_weight, x, y, make(w.shape, true), options};
  }

  [[nodiscard]] std::vector<Job> all() const { return {forward, grad_input, grad_weight}; }
};

inline std::vector<Job> at_half(std::vector<Job> jobs, Design design) {
  for (Job& job : jobs) job.sampling = Sampling{design, 0.5};
  return jobs;
}

}  // namespace ksubset::bench
