#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ksubset/sampling/detail/row_design.hpp"
#include "ksubset/sampling/drawn_sample.hpp"
#include "ksubset/sampling/logits.hpp"
#include "ksubset/sampling/probabilities.hpp"

// Samples with known probabilities. probabilities.hpp has the rules for weights and errors. The
// same state and weights give the same sample with any executor, and on any path, compiler and
// device. The exceptions are `successive` and `conditional_poisson`, which use exp and log or
// floating-point sums, and repeat only on one build and path.

namespace ksubset {

namespace detail {

/// `draw(outputs)` fills one row of `width` columns, and returns its size.
template <class Draw>
Sample collect_sample(Design design, Index width, Draw draw) {
  const auto capacity = static_cast<std::size_t>(width);
  Sample drawn{std::vector<Index>(capacity), std::vector<double>(capacity),
               std::vector<double>(capacity), design};
  const auto size = static_cast<std::size_t>(draw({drawn.index, drawn.probability, drawn.scale}));
  drawn.index.resize(size);
  drawn.probability.resize(size);
  drawn.scale.resize(size);
  return drawn;
}

/// A template, so that only a file that calls it instantiates its kernels.
template <class = void>
Index run_sample(const AnyInput& weights, const SampleOptions& options, RandomState state,
                 const SampleOutputs& outputs, const Execution& execution) {
  const char* function = "sample";
  const Index n = weights.cols;
  check_sample(function, "weights", weights, options, outputs);
  const Path path = resolve_path(function, execution.path);
  const auto make = [&](Arena& arena, Executor* executor) {
    return [&, design = RowDesign(arena, options, n, path, WeightRow::copy_bytes(weights)),
            scratch = draw_scratch(arena, options, n, executor)](Index row) mutable -> RowResult {
      const SampleFault fault = design.set_up(weights, row, scratch);
      return {design.draw({state, row}, scratch, outputs), fault};
    };
  };
  const RowsResult result = each_row(execution, weights.rows, n + options.k, make);
  if (result.faulty_row >= 0) report(function, weights, result.faulty_row, result.fault, options);
  return result.most_size;
}

}  // namespace detail

/// Draws a sample from each row of the weights, independently, and returns the largest size.
inline Index sample(const InputRows& weights, const SampleOptions& options, RandomState state,
                    const SampleOutputs& outputs, const Execution& execution = {}) {
  return detail::run_sample(weights, options, state, outputs, execution);
}

/// The same, from one row of weights.
[[nodiscard]] inline Sample sample(const InputRows& weights, const SampleOptions& options,
                                   RandomState state) {
  detail::check_one_row("sample", weights);
  detail::check_options("sample", options, 1, weights.cols);
  return detail::collect_sample(
      options.design, sample_width(options.design, weights.cols, options.k),
      [&](const SampleOutputs& outputs) { return sample(weights, options, state, outputs); });
}

/// Draws from one row of weights many times, with the set-up done once. A draw then costs about
/// O(k log n), except by `poisson`, `successive`, `priority` and `conditional_poisson`, which try
/// every item. It keeps its own copy of the weights. Copies share that, and any number of threads
/// may draw at once.
class Sampler {
 public:
  Sampler(const InputRows& weights, const SampleOptions& options, const Execution& execution = {})
      : options_(options), n_(weights.cols) {
    using namespace detail;
    const char* function = "Sampler";
    check_weights(function, "weights", weights);
    check_one_row(function, weights);
    check_options(function, options, 1, n_);
    const Path path = resolve_path(function, execution.path);
    const auto shared = std::make_shared<Shared>();
    RowDesign* const design = make_in(shared->memory, [&](Arena& arena) {
      return &shared->design.emplace(arena, options, n_, path, WeightRow::stored_bytes(weights));
    });
    const RowsResult result = each_row(execution, 1, n_, [&](Arena& memory, Executor* executor) {
      return [&, scratch = draw_scratch(memory, options, n_, executor)](Index) -> RowResult {
        return {0, design->set_up(weights, 0, scratch)};
      };
    });
    if (result.faulty_row >= 0) report(function, weights, 0, result.fault, options);
    design_ = {shared, design};
  }

  /// The columns that its outputs need.
  [[nodiscard]] Index width() const { return sample_width(options_.design, n_, options_.k); }

  /// Draws a sample into each row of the outputs, and returns the largest size. They are what
  /// `sample` gives for that many copies of the weights, on the path of the set-up.
  Index draw(RandomState state, const SampleOutputs& outputs,  // NOLINT(*-nodiscard)
             const Execution& execution = {}) const {
    using namespace detail;
    const Index rows = outputs.index.rows;
    check_outputs("Sampler::draw", outputs, rows, width());
    const Index cost = traits(options_.design).visits_all ? n_ : 16 * options_.k;
    const auto make = [&](Arena& arena, Executor* executor) {
      return [&, scratch = draw_scratch(arena, options_, n_, executor)](Index row) -> RowResult {
        return {design_->draw({state, row}, scratch, outputs)};
      };
    };
    return each_row(execution, rows, cost, make).most_size;
  }

  [[nodiscard]] Sample draw(RandomState state) const {
    return detail::collect_sample(options_.design, width(), [&](const SampleOutputs& outputs) {
      return draw(state, outputs);
    });
  }

 private:
  struct Shared {
    Workspace memory;
    std::optional<detail::RowDesign> design;
  };

  SampleOptions options_;
  Index n_;
  std::shared_ptr<const detail::RowDesign> design_;
};

}  // namespace ksubset
