#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ksubset/core/config.hpp"

// One sequence's tokens and targets as bits. docs/formats.md has the code.
namespace ksubset::store {

inline constexpr Index kMostPositions = Index{1} << 24;

/// What all shards of a store agree on.
struct Settings {
  Index k = 0;
  double temperature = 1;
  Index vocab_size = 0;
  Index world_size = 1;
  std::uint64_t seed = 0;
  /// The checksum of its name.
  std::uint64_t teacher = 0;
};

/// For each token, k indices and k weights.
struct Sequence {
  std::vector<Index> tokens;
  std::vector<Index> index;
  std::vector<float> weight;
};

/// Throws std::invalid_argument, naming the position, for a token, index or weight out of range.
std::vector<std::uint8_t> encode(const Sequence& sequence, const Settings& settings);

/// A row's indices ascend, once each, and then comes its padding. Throws std::invalid_argument.
Sequence decode(std::span<const std::uint8_t> record, Index positions, const Settings& settings);

std::uint64_t digest(std::span<const Index> tokens);

}  // namespace ksubset::store
