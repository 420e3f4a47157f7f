#include "ksubset/sampling/estimate.hpp"

#include <stdexcept>
#include <string_view>

#include "python/binding/core/run.hpp"
#include "python/binding/module.hpp"

namespace ksubset::python {
namespace {

VarianceMethod variance_method_named(const char* function, std::string_view text) {
  using enum VarianceMethod;
  for (const auto method :
       {sen_yates_grundy, poisson, successive, uniform, hansen_hurwitz, deville, priority}) {
    if (text == name(method)) return method;
  }
  detail::fail(function, "there is no variance method '", text, "'");
}

/// `joint` has a square for each row. With `stratum`, the rows have one sample. `out` has the
/// columns total and variance.
void write_estimates(int threads, const OutArray& out, const InArray& values,
                     const InArray& probability, const InArray& joint, const InArray& stratum,
                     const char* function, const char* method) {
  const Arguments arguments(function, "values", values, -1);
  const VarianceMethod chosen = variance_method_named(function, method);
  const AnyInput observed = arguments.lead_rows();
  const AnyInput chances = arguments.matrix("probability", probability);
  const AnyInput squares = arguments.matrix("joint", joint);
  const AnyOutput estimates = arguments.matrix("out", out);
  const Index k = observed.cols;
  detail::check_shape(function, "probability", chances, observed.rows, k);
  detail::check_shape(function, "out", estimates, observed.rows, 2);
  if (squares.given()) detail::check_shape(function, "joint", squares, observed.rows * k, k);
  const auto strata = arguments.vector("stratum", stratum);
  run_on_host(threads, arguments, [&](const Execution& /*execution*/) {
    std::optional<detail::StratifiedEstimator> stratified;
    if (strata.given() && observed.rows > 0) {
      AnyInput first = chances;
      first.rows = 1;
      stratified.emplace(function, first, strata, chosen);
    }
    for (Index row = 0; row < observed.rows; ++row) {
      detail::check_interrupt_every<16>(row);
      AnyInput square = squares;
      if (squares.rows > 0) {
        square.data = squares.address(squares.row_offset(row * k));
        square.rows = k;
      }
      const Estimate estimate =
          stratified
              ? stratified->total(stratified->items(),
                                  [&](Index i) { return observed.get(row, i); })
              : detail::ObservedSample(function, observed, chances, row).estimate(chosen, square);
      estimates.set(row, 0, estimate.total);
      estimates.set(row, 1, estimate.variance);
    }
  });
}

/// The method's name and None, or None and the reason why there is no estimate.
nb::tuple method_or_refusal(VarianceMethod (*choose)(Design), Design design) {
  try {
    return nb::make_tuple(name(choose(design)), nb::none());
  } catch (const std::invalid_argument& error) {
    return nb::make_tuple(nb::none(), error.what());
  }
}

/// The table of designs, as plain data that torch.compile can read.
nb::dict design_table() {
  nb::dict table;
  for (const Design design : kDesigns) {
    const DesignTraits own = traits(design);
    nb::dict row;
    row["with_replacement"] = own.with_replacement;
    row["uses_weights"] = own.uses_weights;
    row["unbiased"] = own.unbiased;
    row["fixed_size"] = own.fixed_size;
    row["fixed_scales"] = own.fixed_scales;
    row["keyed"] = own.keyed;
    row["portable"] = own.portable;
    row["variance"] = method_or_refusal(detail::variance_method, design);
    row["variance_with_joint"] = method_or_refusal(detail::variance_method_with_joint, design);
    table[own.name] = row;
  }
  return table;
}

}  // namespace

void bind_estimate(nb::module_& module) {
  module.attr("designs") = design_table();
  define(module, "estimate", write_estimates);
}

}  // namespace ksubset::python
