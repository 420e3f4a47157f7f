#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ksubset/core/executor.hpp"
#include "ksubset/linalg/detail/slices.hpp"

// Norms and gathers wherever they can run: on a Path by its name, on "device_code" (the GPU's
// threads, one after another on the host), or on "cuda".

namespace ksubset::test {

/// A tensor that owns its memory, gaps included.
struct SliceArray {
  std::vector<std::byte> bytes;
  detail::ScalarType type = detail::ScalarType::float32;
  Index first = 0;
  Dims shape;
  Dims strides;

  [[nodiscard]] OutputTensor at(std::byte* memory) const {
    return {memory + first * detail::bytes_of(type), type, shape, strides};
  }
  [[nodiscard]] OutputTensor view() { return at(bytes.data()); }
};

struct SliceCall {
  detail::SliceCut cut;
  detail::Reads height{};
  detail::Reads width{};
  std::vector<Index> index{};
  /// May be empty.
  std::vector<double> scale{};
  bool back = false;
  Executor* executor = nullptr;

  /// Whether the public functions can make this call.
  [[nodiscard]] bool is_public() const {
    return cut.groups == 1 && cut.group_axis == cut.axis && height.all() && width.all();
  }
};

[[nodiscard]] bool runs_slices(const std::string& where);
std::vector<double> norms_on(const std::string& where, SliceArray& x, const SliceCall& call);
void move_on(const std::string& where, SliceArray& x, SliceArray& out, const SliceCall& call);

}  // namespace ksubset::test
