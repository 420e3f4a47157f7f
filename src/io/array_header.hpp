#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/dtype.hpp"
#include "io/error.hpp"
#include "io/limits.hpp"

namespace ksubset::io {

/// Where an array lies in a binary file, and how.
struct ArrayHeader {
  const DType* dtype = nullptr;
  std::endian byte_order = std::endian::little;
  bool fortran_order = false;
  std::vector<Index> shape;
  /// The position of its first byte.
  Index start = 0;
  /// The size of the whole file, if that is intact.
  Index file_size = 0;
};

/// An unsigned field of at most 8 bytes. Past 2^63 it saturates, and so fails any limit.
inline Index little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    value = value << 8 | static_cast<unsigned char>(bytes[i]);
  }
  return static_cast<Index>(std::min<std::uint64_t>(value, INT64_MAX));
}

/// As Python writes it: "(3, 4)", "(3,)".
inline std::string shape_text(std::span<const Index> shape) {
  std::string text;
  for (const Index size : shape) text += concat(text.empty() ? "" : ", ", size);
  return concat('(', text, shape.size() == 1 ? ",)" : ")");
}

/// The bytes of an array whose sizes are at least 0. Once this has passed, no product of its sizes
/// overflows, even if one of them is 0.
inline Index array_bytes(std::string_view file, std::span<const Index> shape, const DType& dtype) {
  if (std::ssize(shape) > kMaxAxes) fail(file, "has more axes than the limit of ", kMaxAxes);
  Index bytes = dtype.bytes;
  for (const Index size : shape) {
    if (size > kMaxArrayBytes / bytes) {
      fail(file, "claims shape ", shape_text(shape), ", which is past the limit of 2^60 bytes");
    }
    bytes *= std::max<Index>(size, 1);
  }
  return std::find(shape.begin(), shape.end(), 0) == shape.end() ? bytes : 0;
}

}  // namespace ksubset::io
