#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "ksubset/core/error.hpp"

// The sampling designs, and the one table of their properties, which Python reads too. A new design
// needs an enumerator and a row here, a file in detail/designs that all.hpp there lists, and a draw
// in <ksubset/cuda/detail/sampling/designs.hpp>. All other code asks the table.

namespace ksubset {

enum class Design : std::uint8_t {
  topk,                 ///< the k largest weights, ties to the lower index; scale 1, so biased
  first,                ///< items 0 to k - 1; scale 1, so biased
  uniform,              ///< every subset of k is as likely
  uniform_replace,      ///< k independent uniform draws
  multinomial,          ///< k independent draws from p
  successive,           ///< draw by draw without replacement, as torch and NumPy do
  poisson,              ///< each item apart, with probability pi: k on average
  systematic,           ///< k equally spaced points along the cumulative pi
  pivotal,              ///< neighbours duel for each other's pi
  conditional_poisson,  ///< the design of greatest entropy among those of size k with these pi
  priority,             ///< the k largest weight / u, with u a hash of the seed and the item's id
};

/// Where a variance estimate came from.
enum class VarianceMethod : std::uint8_t {
  sen_yates_grundy,  ///< the sum over pairs of (pi_i pi_j / pi_ij - 1) (z_i - z_j)^2
  poisson,           ///< the sum of (1 - pi) z^2
  successive,        ///< the same sum: the z are uncorrelated from k = 2 on
  uniform,           ///< (1 - k / n) k / (k - 1) times the sum of (z - their mean)^2
  hansen_hurwitz,    ///< the sum of (z - their mean)^2, over k (k - 1)
  deville,           ///< approximate: as `uniform`, with each item weighted by 1 - pi
  priority,          ///< as `successive`
};

[[nodiscard]] inline const char* name(VarianceMethod method) {
  constexpr std::array kNames{"sen_yates_grundy", "poisson", "successive", "uniform",
                              "hansen_hurwitz",   "deville", "priority"};
  const auto number = static_cast<std::size_t>(method);
  return number < kNames.size() ? kNames[number] : "unknown";
}

/// The probabilities that two given items are both drawn.
enum class JointProbabilities : std::uint8_t {
  none,        ///< not defined, or not known
  products,    ///< items are drawn independently, so they add nothing
  with_zeros,  ///< some pairs are never drawn together
  positive,    ///< every pair can be, so they give an unbiased variance estimate
};

/// How an item's probability depends on its share p of the weights.
enum class InclusionRule : std::uint8_t {
  largest,       ///< 1 for the k largest, and otherwise 0
  leading,       ///< 1 for items 0 to k - 1, and otherwise 0
  equal,         ///< the same for every item
  proportional,  ///< min(1, c * p)
  exponential,   ///< 1 - exp(-c * p)
  threshold,     ///< min(1, c * p), where the draw sets c
};

struct DesignTraits {
  /// Null for a value that is no enumerator.
  const char* name = nullptr;
  bool with_replacement = false;
  bool uses_weights = true;
  /// Whether the sum of scale * y over a sample has the sum of all y as its mean. The other designs
  /// use no random numbers.
  bool unbiased = true;
  /// Whether a sample has exactly k items.
  bool fixed_size = true;
  /// Whether an item comes at most once, with a scale that the draw does not change.
  bool fixed_scales = true;
  /// Whether a seed gives the same sample on every processor. exp and log may not.
  bool portable = true;
  /// The estimate that needs no joint probabilities.
  VarianceMethod variance = VarianceMethod::deville;
  JointProbabilities joint = JointProbabilities::none;
  InclusionRule inclusion = InclusionRule::proportional;
  /// Whether the probabilities are known before the draw. If not, c is a threshold that it finds.
  bool closed_form = true;
  /// Whether it keeps the best k of n keys, and so needs scratch memory for all n.
  bool ranks = false;
  /// Whether each draw visits every item, even after a set-up.
  bool visits_all = false;
  /// Whether an item's random number is a function of its id, so that parts can be drawn apart.
  bool keyed = false;
};

[[nodiscard]] KSUBSET_HD constexpr DesignTraits traits(Design design) {
  using Joint = JointProbabilities;
  using Rule = InclusionRule;
  using Variance = VarianceMethod;
  switch (design) {
    case Design::topk:
      return {.name = "topk",
              .unbiased = false,
              .joint = Joint::with_zeros,
              .inclusion = Rule::largest,
              .ranks = true};
    case Design::first:
      return {.name = "first",
              .uses_weights = false,
              .unbiased = false,
              .joint = Joint::with_zeros,
              .inclusion = Rule::leading};
    case Design::uniform:
      return {.name = "uniform",
              .uses_weights = false,
              .variance = Variance::uniform,
              .joint = Joint::positive,
              .inclusion = Rule::equal};
    case Design::uniform_replace:
      return {.name = "uniform_replace",
              .with_replacement = true,
              .uses_weights = false,
              .fixed_scales = false,
              .variance = Variance::hansen_hurwitz,
              .inclusion = Rule::equal};
    case Design::multinomial:
      return {.name = "multinomial",
              .with_replacement = true,
              .fixed_scales = false,
              .variance = Variance::hansen_hurwitz};
    case Design::successive:
      return {.name = "successive",
              .fixed_scales = false,
              .portable = false,
              .variance = Variance::successive,
              .inclusion = Rule::exponential,
              .closed_form = false,
              .ranks = true,
              .visits_all = true};
    case Design::poisson:
      return {.name = "poisson",
              .fixed_size = false,
              .variance = Variance::poisson,
              .joint = Joint::products,
              .visits_all = true};
    case Design::systematic:
      return {.name = "systematic", .joint = Joint::with_zeros};
    case Design::pivotal:
      return {.name = "pivotal", .joint = Joint::with_zeros};
    case Design::conditional_poisson:
      return {.name = "conditional_poisson",
              .portable = false,
              .joint = Joint::positive,
              .visits_all = true};
    case Design::priority:
      return {.name = "priority",
              .fixed_scales = false,
              .variance = Variance::priority,
              .inclusion = Rule::threshold,
              .closed_form = false,
              .ranks = true,
              .visits_all = true,
              .keyed = true};
  }
  return {};
}

namespace detail {

inline constexpr std::size_t kDesignCount = [] {
  std::size_t count = 0;
  while (traits(static_cast<Design>(count)).name != nullptr) ++count;
  return count;
}();

template <Design>
struct DesignTag {};

/// Returns `use(DesignTag<design>{})`. It is the one way from a valid enumerator to a design's
/// code, on the CPU and the GPU, so a design that lacks either does not compile.
template <std::size_t Number = 0, class Use>
KSUBSET_HD auto with_design(Design design, Use use) {
  constexpr auto kDesign = static_cast<Design>(Number);
  if constexpr (Number + 1 < kDesignCount) {
    if (design != kDesign) return with_design<Number + 1>(design, use);
  }
  return use(DesignTag<kDesign>{});
}

}  // namespace detail

inline constexpr auto kDesigns = [] {
  std::array<Design, detail::kDesignCount> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Design>(i);
  return all;
}();

[[nodiscard]] inline const char* name(Design design) {
  return design <= kDesigns.back() ? traits(design).name : "unknown";
}

/// The inverse of `name`. Throws std::invalid_argument, listing the designs, for any other text.
[[nodiscard]] inline Design design_named(std::string_view text, const char* function = "sample") {
  std::string known;
  for (const Design design : kDesigns) {
    if (text == name(design)) return design;
    known.append(known.empty() ? "" : ", ").append(name(design));
  }
  detail::fail(function, "design is '", text, "', but must be one of ", known.c_str());
}

[[nodiscard]] KSUBSET_HD constexpr bool with_replacement(Design design) {
  return traits(design).with_replacement;
}

[[nodiscard]] KSUBSET_HD constexpr bool uses_weights(Design design) {
  return traits(design).uses_weights;
}

[[nodiscard]] KSUBSET_HD constexpr bool is_unbiased(Design design) {
  return traits(design).unbiased;
}

}  // namespace ksubset
