#pragma once

#include <nanobind/nanobind.h>

namespace ksubset::python {

// One of these for each feature. ksubset/_native.pyi declares what they define.
void bind_esp(nanobind::module_& module);
void bind_loss(nanobind::module_& module);
void bind_parts(nanobind::module_& module);
void bind_targets(nanobind::module_& module);
void bind_sampling(nanobind::module_& module);
void bind_tables(nanobind::module_& module);
void bind_gate(nanobind::module_& module);
void bind_estimate(nanobind::module_& module);
void bind_distillation(nanobind::module_& module);
void bind_store(nanobind::module_& module);
void bind_conv(nanobind::module_& module);
void bind_products(nanobind::module_& module);
void bind_quantize(nanobind::module_& module);
void bind_models(nanobind::module_& module);

/// Defines a function whose arguments go by position, and may be None. A kernel takes the count of
/// threads, then its outputs, and then the arguments in the order of its operator's schema.
template <class Result, class... Parameters>
void define(nanobind::module_& module, const char* name, Result (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nanobind::arg().none())...);
}

}  // namespace ksubset::python
