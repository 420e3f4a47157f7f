#pragma once

#include <cstdint>
#include <span>

#include "ksubset/core/config.hpp"

namespace ksubset {

/// Which symbol each one is told from, as (current - previous) modulo the alphabet's size. Files
/// hold these numbers.
enum class DeltaCoding : std::uint8_t {
  plain,   ///< none
  filter,  ///< each filter from the one before
  width,   ///< each kernel column from the one before
  part,    ///< filters in a given order, in two chains: the first 10, and the rest
  group,   ///< filters in a given order, in chains of 5
  block,   ///< each block on the diagonal from the one before
};

/// A row-major matrix of symbols with a row for each filter, and how to code it.
struct DeltaLayout {
  DeltaCoding coding = DeltaCoding::plain;
  /// Symbols are below this, which is at most 65,536.
  Index alphabet = 0;
  Index filters = 0;
  Index filter_size = 0;
  /// For `width`: the length of the last axis, which divides `filter_size`.
  Index width = 1;
  /// For `block`: how many lie on the diagonal. It divides `filters` and `filter_size`.
  Index blocks = 1;
  /// For `part` and `group`: each filter's index once, as from `filter_order`.
  std::span<const Index> order = {};
};

}  // namespace ksubset
