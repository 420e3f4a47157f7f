#pragma once

#include <cstddef>
#include <initializer_list>
#include <vector>

#include "ksubset/core/any_view.hpp"

namespace ksubset::test {

using detail::kInf;
using detail::kNaN;
using detail::ScalarType;
using Doubles = std::vector<double>;

enum class Storage : std::uint8_t { rows, columns, padded };

/// A matrix of any scalar type that owns exactly its memory. It starts out as NaN, so that an
/// element which was never written shows.
class Matrix {
 public:
  Matrix(ScalarType type, Index rows, Index cols, Storage storage = Storage::rows) {
    shape_.type = type;
    shape_.rows = rows;
    shape_.cols = cols;
    shape_.row_stride = storage == Storage::columns ? 1
                        : storage == Storage::rows  ? cols
                                                    : cols + 3;
    shape_.col_stride = storage == Storage::columns ? rows : 1;
    const Index count = rows * (storage == Storage::padded ? cols + 3 : cols);
    bytes_.assign(count * shape_.element_bytes(), std::byte{0xff});
  }

  Matrix(ScalarType type, const std::vector<Doubles>& rows, Storage storage = Storage::rows)
      : Matrix(type, std::ssize(rows), std::ssize(rows.front()), storage) {
    for (Index r = 0; r < shape_.rows; ++r) {
      for (Index c = 0; c < shape_.cols; ++c) out().set(r, c, rows[r][c]);
    }
  }

  [[nodiscard]] Index rows() const { return shape_.rows; }
  [[nodiscard]] Index cols() const { return shape_.cols; }
  [[nodiscard]] ScalarType type() const { return shape_.type; }
  [[nodiscard]] Matrix blank(Storage storage = Storage::rows) const {
    return {type(), rows(), cols(), storage};
  }

  [[nodiscard]] AnyInput in() const {
    AnyInput view = shape_;
    view.data = bytes_.data();
    return view;
  }
  AnyOutput out() {
    AnyOutput view;
    static_cast<detail::Layout&>(view) = static_cast<const detail::Layout&>(shape_);
    view.type = shape_.type;
    view.data = bytes_.data();
    return view;
  }

  double operator()(Index r, Index c = 0) const { return in().get(r, c); }
  [[nodiscard]] Doubles row(Index r) const {
    Doubles values(cols());
    for (Index c = 0; c < cols(); ++c) values[c] = (*this)(r, c);
    return values;
  }
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  AnyInput shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace ksubset::test
