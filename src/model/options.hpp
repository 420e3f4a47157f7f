#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ksubset/codec/delta_layout.hpp"

namespace ksubset::model {

/// Files hold these numbers.
enum class Quantizer : std::uint8_t { none, kmeans, uniform, adaptivfloat };

inline constexpr std::array<std::string_view, 4> kQuantizerNames = {"none", "kmeans", "uniform",
                                                                    "adaptivfloat"};
inline constexpr std::array<std::string_view, 6> kCodingNames = {"plain", "filter", "width",
                                                                 "part",  "group",  "block"};

struct CompressOptions {
  Quantizer quantizer = Quantizer::kmeans;
  int bits = 5;
  std::optional<int> exponent_bits{};
  /// With none, which users call auto, each tensor takes the smallest, and zstd is tried too.
  std::optional<DeltaCoding> coding{};
  std::optional<Index> blocks{};
  double prune_filters = 0;
  double prune_channels = 0;
  /// Names, or shell patterns of names, of tensors to store exactly.
  std::vector<std::string> keep{};
};

/// How a message names an option: --prune-filters or prune_filters.
enum class Spelling : std::uint8_t { flag, keyword };

/// Throws std::invalid_argument for values out of range, or that do not go together.
void check_options(const CompressOptions& options, Spelling spelling);

}  // namespace ksubset::model
