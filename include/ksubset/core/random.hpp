#pragma once

#include <cstdint>

#include "ksubset/core/config.hpp"

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011). A random word is a function of the seed,
// the stream and its position, so it is the same whichever thread or device asks, in any order.

namespace ksubset {
namespace detail {

inline constexpr std::uint32_t kPhiloxFactor0 = 0xD2511F53U;
inline constexpr std::uint32_t kPhiloxFactor1 = 0xCD9E8D57U;
inline constexpr std::uint32_t kPhiloxKeyStep0 = 0x9E3779B9U;
inline constexpr std::uint32_t kPhiloxKeyStep1 = 0xBB67AE85U;
inline constexpr int kPhiloxRounds = 10;

struct RandomBlock {
  std::uint32_t word[4];

  /// Words 0 and 1, or 2 and 3, with the first one low.
  [[nodiscard]] KSUBSET_HD constexpr std::uint64_t wide(int half) const {
    return half == 0 ? word[0] | std::uint64_t{word[1]} << 32
                     : word[2] | std::uint64_t{word[3]} << 32;
  }
};

/// The key is `seed`, and the counter is `position` and then `stream`, low words first.
KSUBSET_HD constexpr RandomBlock philox(std::uint64_t seed, std::uint64_t stream,
                                        std::uint64_t position) {
  RandomBlock x{{static_cast<std::uint32_t>(position), static_cast<std::uint32_t>(position >> 32),
                 static_cast<std::uint32_t>(stream), static_cast<std::uint32_t>(stream >> 32)}};
  auto key0 = static_cast<std::uint32_t>(seed);
  auto key1 = static_cast<std::uint32_t>(seed >> 32);
  KSUBSET_UNROLL
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t first = std::uint64_t{kPhiloxFactor0} * x.word[0];
    const std::uint64_t second = std::uint64_t{kPhiloxFactor1} * x.word[2];
    x = {{static_cast<std::uint32_t>(second >> 32) ^ x.word[1] ^ key0,
          static_cast<std::uint32_t>(second),
          static_cast<std::uint32_t>(first >> 32) ^ x.word[3] ^ key1,
          static_cast<std::uint32_t>(first)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return x;
}

/// Uniform on (0, 1), from the top 52 bits. Neither end occurs.
KSUBSET_HD constexpr double open_unit(std::uint64_t bits) {
  return static_cast<double>(bits >> 11 | 1U) * 0x1p-53;
}

/// Uniform on the integers below `count`, each within 2^-64 of its chance.
KSUBSET_HD inline std::uint64_t uniform_below(std::uint64_t bits, std::uint64_t count) {
#ifdef __CUDA_ARCH__
  return __umul64hi(bits, count);
#else
  __extension__ using Wide = unsigned __int128;
  return static_cast<std::uint64_t>(static_cast<Wide>(bits) * count >> 64);
#endif
}

}  // namespace detail

/// Names a sequence of random numbers. Calls do not advance it: the same state gives the same
/// result, and states that differ in either field are independent.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;

  /// The state of a part of the work, such as a layer, a pass or a step. Parts can be split again.
  [[nodiscard]] KSUBSET_HD constexpr RandomState split(std::uint64_t part) const {
    return {seed, detail::philox(~seed, stream, part).wide(0)};
  }

  friend constexpr bool operator==(const RandomState&, const RandomState&) = default;
};

}  // namespace ksubset
