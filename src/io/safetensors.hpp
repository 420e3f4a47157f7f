#pragma once

#include <string>
#include <vector>

#include "io/array_header.hpp"
#include "io/input.hpp"

namespace ksubset::io {

struct Tensor {
  std::string name;
  /// As the file spells it. `array.dtype` is null if it is no type of real number known here, which
  /// is an error only if that tensor is wanted.
  std::string dtype_name;
  ArrayHeader array;
  Index bytes = 0;
};

/// Reads and checks the header. The tensors come in the order of their data.
std::vector<Tensor> read_safetensors_header(Input& input);

}  // namespace ksubset::io
