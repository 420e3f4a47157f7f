#pragma once

#include "ksubset/esp/detail/objective.hpp"

// The arguments of the distillation functions, checked as far as that takes no look at the data.
// The CPU and GPU functions share this.

namespace ksubset {

/// Rounding could make too many tokens certain past this.
inline constexpr Index kMostDrawnTokens = 65536;

struct TargetOptions {
  /// From 1 to kMostDrawnTokens. It may exceed the vocabulary.
  Index k = 16;
  /// From 1e-30 to 1e30.
  double temperature = 1;
  /// A row's key is `first_position` plus its entry of `positions`, or without those its number.
  Index first_position = 0;
  VectorView<const Index> positions{};
};

/// A row for each position, of any length. An entry with index -1 or weight 0 is padding.
struct SparseTargets {
  MatrixView<const Index> index;
  /// From 0 to 1.
  AnyInput weight;
};

struct DistillationOptions {
  /// From 1e-30 to 1e30.
  double temperature = 1;
  /// Where the logits are a part of the vocabulary: their first token, and the size of the whole.
  Index first_token = 0;
  Index vocabulary = -1;
};

/// The columns of a row's summary, in double: its loss, its largest logit, the logarithm of the sum
/// of exp((logit - largest) / temperature), and the sum of its weights.
enum SummaryColumn : std::uint8_t { kRowLoss, kRowTop, kRowLogMass, kRowWeight, kSummaryColumns };

namespace detail {

inline void check_distillation_input(const char* function, const AnyInput& logits,
                                     double temperature) {
  check_shape(function, "logits", logits, logits.rows, logits.cols);
  if (!(temperature >= 1e-30 && temperature <= 1e30)) {
    fail(function, "temperature is ", temperature, ", but must be from 1e-30 to 1e30");
  }
}

struct TargetDrawCall {
  const char* function = "sample_targets";
  AnyInput logits;
  TargetOptions options;
  MatrixView<Index> index;
  AnyOutput weight;

  TargetDrawCall(const AnyInput& x, const TargetOptions& chosen, const MatrixView<Index>& tokens,
                 const AnyOutput& weights)
      : logits(x), options(chosen), index(tokens), weight(weights) {
    check_distillation_input(function, x, options.temperature);
    if (options.k < 1 || options.k > kMostDrawnTokens) {
      fail(function, "k is ", options.k, ", but must be from 1 to ", kMostDrawnTokens);
    }
    if (x.cols == 0 && x.rows > 0) fail(function, "logits has no tokens");
    if (const auto& keys = options.positions; keys.given()) {
      check_shape(function, "positions", MatrixView(keys.data, keys.size, 1), x.rows, 1);
    }
    check_shape(function, "index", index, x.rows, options.k);
    check_output(function, "weight", {x}, weight, options.k);
  }

  [[nodiscard]] KSUBSET_HD std::uint64_t position(Index row) const {
    return static_cast<std::uint64_t>(options.first_position) +
           static_cast<std::uint64_t>(options.positions.given() ? options.positions[row] : row);
  }
};

struct DistillationCall {
  const char* function;
  AnyInput logits;
  SparseTargets targets;
  DistillationOptions options;
  MatrixView<double> summary_out{};
  MatrixView<const double> summary_in{};
  AnyInput upstream{};
  AnyOutput gradient{};
  bool is_backward = false;

  DistillationCall(const char* name, const AnyInput& x, const SparseTargets& sparse,
                   const DistillationOptions& chosen)
      : function(name), logits(x), targets(sparse), options(chosen) {
    check_distillation_input(function, x, options.temperature);
    if (options.vocabulary < 0) options.vocabulary = x.cols;
    if (options.first_token < 0 || options.first_token > options.vocabulary - x.cols) {
      fail(function, x.cols, " logits from token ", options.first_token,
           " on do not fit a vocabulary of ", options.vocabulary);
    }
    check_shape(function, "index", targets.index, x.rows, targets.index.cols);
    check_shape(function, "weight", targets.weight, x.rows, targets.index.cols);
  }

  DistillationCall& forward(const MatrixView<double>& summary) {
    check_output(function, "summary", {logits}, summary, kSummaryColumns);
    summary_out = summary;
    return *this;
  }

  DistillationCall& backward(const MatrixView<const double>& summary, const AnyInput& slopes,
                             const AnyOutput& out) {
    check_shape(function, "summary", summary, logits.rows, kSummaryColumns);
    check_shape(function, "upstream", slopes, logits.rows, 1);
    check_output(function, "gradient", {logits}, out, logits.cols);
    if (logits.rows > 0 && out.type != logits.type) {
      fail(function, "gradient must have the type of the logits");
    }
    summary_in = summary;
    upstream = slopes;
    gradient = out;
    is_backward = true;
    return *this;
  }

  [[nodiscard]] KSUBSET_HD bool is_valid(Index token, double weight) const {
    return token == -1 || (token >= 0 && token < options.vocabulary && weight >= 0 && weight <= 1);
  }
};

}  // namespace detail
}  // namespace ksubset
