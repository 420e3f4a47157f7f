#pragma once

#include <string_view>
#include <vector>

#include "io/array_header.hpp"
#include "io/input.hpp"
#include "io/output_file.hpp"

namespace ksubset::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Reads a header of version 1, 2 or 3, and leaves `input` at the first element.
ArrayHeader read_npy_header(Input& input);

/// Writes an array of float or double whose number of rows is known only at the end.
template <class T>
class NpyWriter {
 public:
  /// `row_shape` is the array's shape less its first axis.
  NpyWriter(OutputFile& file, std::vector<Index> row_shape);

  void append(std::span<const T> elements);
  /// Multiplies all that has been appended by `factor`, in the file.
  void scale(double factor);
  /// Writes the header. The first axis gets as many rows as have been appended.
  void finish();

 private:
  OutputFile& file_;
  std::vector<Index> row_shape_;
  Index header_bytes_;
  Index elements_ = 0;
};

}  // namespace ksubset::io
