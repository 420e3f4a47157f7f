#include "module.hpp"

namespace ksubset::python {

void bind_conv(nanobind::module_& /*module*/) {}

}  // namespace ksubset::python
