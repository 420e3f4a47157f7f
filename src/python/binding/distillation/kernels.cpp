#include "ksubset/distillation/loss.hpp"
#include "ksubset/distillation/targets.hpp"
#include "python/binding/core/random_state.hpp"
#include "python/binding/module.hpp"

namespace ksubset::python {
namespace {

void draw_targets(int threads, const OutArray& index, const OutArray& weight, const InArray& logits,
                  const InArray& state, const InArray& positions, Index first_position, Index k,
                  double temperature) {
  const Arguments arguments("sample_targets", "teacher_logits", logits, -1);
  const RandomArgument random(arguments, state);
  const TargetOptions options{k, temperature, first_position,
                              arguments.vector("positions", positions)};
  const auto tokens = arguments.indices("index", index);
  const AnyOutput weights = arguments.matrix("weight", weight);
  const auto bytes = [&]() -> std::size_t {
#if KSUBSET_PYTHON_CUDA
    return gpu::sample_targets_workspace_bytes(arguments.rows(), arguments.cols(), k);
#else
    return 0;
#endif
  };
  run_on_device(threads, arguments, bytes, [&](const auto& execution) {
    arguments.visit([&](const auto& lead) {
      sample_targets(lead, options, random.on(execution), tokens, weights, execution);
    });
  });
}

struct DistillationArguments : Arguments {
  SparseTargets targets;

  DistillationArguments(const InArray& logits, const InArray& index, const InArray& weight)
      : Arguments("distillation_loss", "student_logits", logits, -1),
        targets{indices("index", index), matrix("weight", weight)} {}

  template <class Array>
  [[nodiscard]] auto summary(const Array& array) const {
    const auto view = matrix("summary", array);
    if (view.type != detail::ScalarType::float64) detail::fail(function(), "summary is no float64");
    return typed_as(MatrixView<const double>(), view);
  }
};

void summarize_rows(int threads, const OutArray& out, const InArray& logits, const InArray& index,
                    const InArray& weight, double temperature, Index first, Index vocabulary) {
  const DistillationArguments arguments(logits, index, weight);
  const MatrixView<double> summary = arguments.summary(out);
  run(threads, arguments, 0, Derivatives::none, [&](const auto& lead, const auto& execution) {
    distillation_loss(lead, arguments.targets, {temperature, first, vocabulary}, summary,
                      execution);
  });
}

void differentiate_rows(int threads, const OutArray& out, const InArray& upstream,
                        const InArray& saved, const InArray& logits, const InArray& index,
                        const InArray& weight, double temperature, Index first, Index vocabulary) {
  const DistillationArguments arguments(logits, index, weight);
  const MatrixView<const double> summary = arguments.summary(saved);
  const AnyInput slopes = arguments.column("upstream", upstream);
  const AnyOutput gradient = arguments.like_lead("gradient", out);
  run(threads, arguments, 0, Derivatives::none, [&](const auto& lead, const auto& execution) {
    distillation_loss_backward(lead, arguments.targets, {temperature, first, vocabulary}, summary,
                               slopes, Arguments::typed_as(lead, gradient), execution);
  });
}

/// The kernel's check of the targets, with `logits` for their shape alone.
void check_targets(const char* function, const InArray& logits, const InArray& index,
                   const InArray& weight) {
  const DistillationArguments arguments(logits, index, weight);
  detail::check_sparse_targets({function, arguments.lead_rows(), arguments.targets, {}});
}

}  // namespace

void bind_distillation(nb::module_& module) {
  module.attr("most_k") = kMostDrawnTokens;
  define(module, "sample_targets", draw_targets);
  define(module, "forward", summarize_rows);
  define(module, "backward", differentiate_rows);
  define(module, "check_targets", check_targets);
}

}  // namespace ksubset::python
