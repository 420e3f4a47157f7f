#pragma once

#include <string_view>

#include "ksubset/core/config.hpp"

namespace ksubset::io {

/// A type of element in a binary file.
struct DType {
  /// NumPy's code without the byte order, such as "f4". Empty where NumPy has none.
  std::string_view npy;
  std::string_view safetensors;
  Index bytes;
  /// Whether float would lose some of its values.
  bool needs_double;
  /// Each converts `count` elements in this machine's byte order, at any alignment.
  void (*to_float)(const char* from, Index count, float* to);
  void (*to_double)(const char* from, Index count, double* to);
};

/// Each gives nullptr for a type that cannot be read as a real number.
const DType* npy_dtype(std::string_view code);
const DType* safetensors_dtype(std::string_view code);

void swap_bytes(char* elements, Index count, const DType& dtype);

}  // namespace ksubset::io
