#pragma once

#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/linalg/direct_backend.hpp"

// What every CPU product does round its back end: scratch memory, empty tensors, half types.

namespace ksubset::detail {

inline void convert_tensor(const InputTensor& from, const OutputTensor& to) {
  const Dims& size = from.shape;
  for (Index n = 0; n < size.n; ++n) {
    for (Index h = 0; h < size.h; ++h) {
      for (Index c = 0; c < size.c; ++c) {
        for (Index w = 0; w < size.w; ++w) to.set(n, c, h, w, from.get(n, c, h, w));
      }
    }
  }
}

inline bool is_half(ScalarType type) { return bytes_of(type) == 2; }

/// A call with its memory. Half types go through copies in float.
class DensePass {
 public:
  /// The execution's path must be resolved.
  DensePass(const ConvCall& call, const Execution& execution, const Backend& backend, Arena& arena)
      : given_(call), call_(call), execution_(execution), backend_(backend) {
    if (is_empty()) return;
    if (is_half(call.left.type)) {
      call_.left = left_ = take_like(arena, call.left, ScalarType::float32, call.left.shape);
      call_.right = right_ = take_like(arena, call.right, ScalarType::float32, call.right.shape);
      call_.result = take_like(arena, call.result, ScalarType::float32, call.result.shape);
    }
    scratch_ = arena.take<std::byte>(backend.scratch_bytes(call_, execution));
  }

  void run() const {
    if (is_empty()) return reference_conv(call_);
    if (!is_half(given_.left.type)) return backend_.run(call_, execution_, scratch_);
    convert_tensor(given_.left, left_);
    convert_tensor(given_.right, right_);
    backend_.run(call_, execution_, scratch_);
    convert_tensor(call_.result, given_.result);
  }

 private:
  [[nodiscard]] bool is_empty() const {
    return call_.sums_nothing() || call_.result.shape.count() == 0;
  }

  ConvCall given_;
  ConvCall call_;
  const Execution& execution_;
  const Backend& backend_;
  OutputTensor left_;
  OutputTensor right_;
  void* scratch_ = nullptr;
};

inline void run_dense(const ConvCall& call, Execution execution, const Backend& backend) {
  execution.path = resolve_path(call.function, execution.path);
  Workspace own;
  make_in(execution.workspace != nullptr ? *execution.workspace : own, [&](Arena& arena) {
    return DensePass(call, execution, backend, arena);
  }).run();
}

}  // namespace ksubset::detail
