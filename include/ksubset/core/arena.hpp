#pragma once

#include <cstddef>

#include "ksubset/core/config.hpp"

namespace ksubset::detail {

/// Hands out consecutive pieces of a block of memory. With no block it only counts, so the code
/// that lays scratch memory out also gives its size.
class Arena {
 public:
  KSUBSET_HD explicit Arena(void* block = nullptr, Index alignment = 8)
      : block_(static_cast<std::byte*>(block)), alignment_(alignment) {}

  template <class T>
  KSUBSET_HD T* take(Index count) {
    std::byte* piece = block_ == nullptr ? nullptr : block_ + used_;
    used_ += (count * static_cast<Index>(sizeof(T)) + alignment_ - 1) & -alignment_;
    return reinterpret_cast<T*>(piece);
  }

  [[nodiscard]] KSUBSET_HD Index used() const { return used_; }

 private:
  std::byte* block_;
  Index alignment_;  // a power of two
  Index used_ = 0;
};

}  // namespace ksubset::detail
