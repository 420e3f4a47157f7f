#include "module.hpp"

namespace ksubset::python {

void bind_weights(nanobind::module_& /*module*/) {}

}  // namespace ksubset::python
