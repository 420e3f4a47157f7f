#pragma once

#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "ksubset/sampling/options.hpp"

namespace ksubset {

/// One sample, with no padding. It unpacks as `auto [index, probability, scale]`.
struct Sample {
  std::vector<Index> index;
  std::vector<double> probability;
  std::vector<double> scale;
  /// What drew it, which decides how it is estimated from. The samplers set it.
  std::optional<Design> design{};
  /// For a stratified sample, each item's stratum. Only which are equal matters to an estimate.
  std::vector<Index> stratum{};

  template <std::size_t I>
  [[nodiscard]] auto& get() & {
    return std::get<I>(std::tie(index, probability, scale));
  }
  template <std::size_t I>
  [[nodiscard]] const auto& get() const& {
    return std::get<I>(std::tie(index, probability, scale));
  }
  template <std::size_t I>
  [[nodiscard]] auto&& get() && {
    return std::move(get<I>());
  }
};

}  // namespace ksubset

template <>
struct std::tuple_size<ksubset::Sample> : std::integral_constant<std::size_t, 3> {};

template <std::size_t I>
struct std::tuple_element<I, ksubset::Sample> {
  using type = std::vector<std::conditional_t<I == 0, ksubset::Index, double>>;
};
