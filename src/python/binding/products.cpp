#include "module.hpp"

namespace ksubset::python {

void bind_products(nanobind::module_& /*module*/) {}

}  // namespace ksubset::python
