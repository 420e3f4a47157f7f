#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "ksubset/linalg/detail/conv_driver.hpp"

// Copies an operand of a forward pass into the blocked format that oneDNN asks for, and picks its
// channels on the way. A gather and then oneDNN's reorder would cross the memory twice.

namespace ksubset::detail {

class DnnlPacker {
 public:
  /// Takes nothing.
  DnnlPacker() = default;

  /// The vectors run along `lane_axis`: the input's channels, or the weight's filters.
  DnnlPacker(const dnnl::memory::desc& format, const Dims& shape, int lane_axis)
      : shape_(shape), lane_axis_(lane_axis) {
#if DNNL_VERSION_MAJOR >= 3
    if (format.get_format_kind() != dnnl::memory::format_kind::blocked) return;
    const auto strides = format.get_strides();
    const auto block_sizes = format.get_inner_blks();
    const auto block_axes = format.get_inner_idxs();
    const int blocks = format.get_inner_nblks();
#else
    if (format.data.format_kind != dnnl_blocked) return;
    const auto& [strides, blocks, block_sizes, block_axes] = format.data.format_desc.blocking;
#endif
    if (static_cast<Index>(format.get_size()) != shape.count() * Index{sizeof(float)}) return;
    for (int axis = 0; axis < 4; ++axis) {
      for (Index position = 0; position < shape[axis]; ++position) {
        Index rest = position;
        Index place = 0;
        Index step = 1;
        for (int block = blocks - 1; block >= 0; step *= block_sizes[block--]) {
          if (block_axes[block] != axis) continue;
          place += rest % block_sizes[block] * step;
          rest /= block_sizes[block];
        }
        places_[axis].push_back(place + rest * strides[axis]);
      }
    }
    const std::vector<Index>& lanes = places_[lane_axis];
    const auto runs_of = [&lanes](std::size_t length) {
      for (std::size_t i = 0; i < lanes.size(); ++i) {
        if (lanes[i] != lanes[i - i % length] + static_cast<Index>(i % length)) return false;
      }
      return lanes.size() % length == 0;
    };
    widest_ = runs_of(16) ? 16 : runs_of(8) ? 8 : 0;
  }

  /// False if the format has padding, or no whole vectors along the axis.
  [[nodiscard]] bool usable() const { return widest_ != 0; }

  [[nodiscard]] Index scratch_bytes() const {
    return round_up(items() * Index{2 * sizeof(Index) + sizeof(double)}, Workspace::kAlignment);
  }

  /// The weight takes the scales.
  void run(const InputTensor& from, const PickedSlices& picked, const Execution& execution,
           float* to, void* scratch) const {
    const Path path = execution.path == Path::avx512 && widest_ < 16 ? Path::avx2 : execution.path;
    const ConvKernels& kernels = conv_kernels(path, ScalarType::float32);
    Arena arena(scratch);
    auto* const sources = arena.take<Index>(items());
    auto* const places = arena.take<Index>(items());
    auto* const factors = arena.take<double>(items());
    const bool is_weight = lane_axis_ == 0;
    const bool picks_items = is_weight && picked.index != nullptr;
    for (Index c = 0, at = 0; at < items(); ++c) {
      for (Index h = 0; h < shape_.h; ++h) {
        for (Index w = 0; w < shape_.w; ++w, ++at) {
          sources[at] = from.offset(0, picks_items ? picked.index[c] : c, h, w);
          places[at] = places_[1][c] + places_[2][h] + places_[3][w];
          factors[at] = picks_items ? picked.scale[c] : 1;
        }
      }
    }

    // A task is one image, or some vectors of filters.
    const Index lanes = kernels.lanes;
    const Index span = is_weight ? ConvDriver::kVectors * lanes : 1;
    const Index workers = useful_threads(execution, 4 * static_cast<double>(shape_.count()));
    share_tasks(execution.executor, workers, ceil_div(shape_.n, span), [&](Index task, Index) {
      const Index n = task * span;
      const auto lanes_of = [&](Index vector) -> LaneSet {
        const Index first = vector * lanes;
        if (is_weight) return {from.offset(n + first, 0, 0, 0), from.strides.n, lanes};
        if (picked.index == nullptr) return {from.offset(n, first, 0, 0), from.strides.c, lanes};
        return {from.offset(n, 0, 0, 0), from.strides.c, lanes, picked.index + first};
      };
      const Index vectors = (is_weight ? lesser(span, shape_.n - n) : shape_.c) / lanes;
      in_memory_order(sources, items(), vectors, lanes_of,
                      [&](Index vector, Index first, const VectorRun& run, const VectorRun& next) {
                        float* const base =
                            to + (is_weight ? places_[0][n + vector * lanes]
                                            : places_[0][n] + places_[1][vector * lanes]);
                        kernels.read(from.data, run, next, places + first,
                                     picks_items ? factors + first : nullptr, base);
                      });
    });
  }

 private:
  [[nodiscard]] Index items() const {
    return (lane_axis_ == 0 ? shape_.c : 1) * shape_.h * shape_.w;
  }

  Dims shape_;
  int lane_axis_ = 0;
  /// An item's offset is the sum of its positions' entries.
  std::vector<Index> places_[4];
  Index widest_ = 0;
};

}  // namespace ksubset::detail
