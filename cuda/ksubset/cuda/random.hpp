#pragma once

#include "ksubset/core/random.hpp"

namespace ksubset::gpu {

/// The random state of a GPU call. A RandomState converts to it.
struct Random {
  RandomState state;
  /// If given, the kernels read this from device memory and add it to `state`, field by field.
  /// Change it between replays of a graph, and each replay draws afresh.
  const RandomState* device = nullptr;

  Random() = default;
  KSUBSET_HD Random(RandomState fixed, const RandomState* on_device = nullptr)
      : state(fixed), device(on_device) {}

  /// For kernels.
  [[nodiscard]] KSUBSET_HD RandomState read() const {
    if (device == nullptr) return state;
    return {state.seed + device->seed, state.stream + device->stream};
  }
};

}  // namespace ksubset::gpu
