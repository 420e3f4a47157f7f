#include "module.hpp"

namespace ksubset::python {

void bind_sampling(nanobind::module_& /*module*/) {}

}  // namespace ksubset::python
