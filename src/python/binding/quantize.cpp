#include "module.hpp"

namespace ksubset::python {

void bind_quantize(nanobind::module_& /*module*/) {}

}  // namespace ksubset::python
