#include "ksubset/core/half.hpp"

#include <gtest/gtest.h>

#include <Eigen/Core>
#include <cmath>

namespace ksubset {
namespace {

/// Every code, every point halfway between two codes, and the floats next to those, against Eigen.
template <class Ours, class Theirs>
void expect_same_conversions() {
  for (unsigned code = 0; code < 0x10000; ++code) {
    const auto bits = static_cast<std::uint16_t>(code);
    const auto value = static_cast<float>(detail::bit_cast<Ours>(bits));
    const auto expected = static_cast<float>(Eigen::numext::bit_cast<Theirs>(bits));
    if (std::isnan(expected)) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(static_cast<float>(Ours(value))));
      continue;
    }
    ASSERT_EQ(detail::bit_cast<unsigned>(value), detail::bit_cast<unsigned>(expected));
    const auto previous =
        static_cast<float>(detail::bit_cast<Ours>(static_cast<std::uint16_t>(code - 1)));
    const float tie = value + (value - previous) / 2;
    for (const float x : {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)}) {
      if (std::isnan(x)) continue;
      ASSERT_EQ(Ours(x).bits, Eigen::numext::bit_cast<std::uint16_t>(Theirs(x))) << x;
    }
  }
}

TEST(Half, Float16RoundsToNearestEven) { expect_same_conversions<Float16, Eigen::half>(); }
TEST(Half, BFloat16RoundsToNearestEven) { expect_same_conversions<BFloat16, Eigen::bfloat16>(); }

}  // namespace
}  // namespace ksubset
