#include "python/binding/module.hpp"

#include "python/binding/core/openmp_executor.hpp"
#include "python/binding/core/run.hpp"

NB_MODULE(_native, module) {
  using namespace ksubset::python;

  // torch can keep our modules, and the options that they cache, alive past the interpreter's end.
  nb::set_leak_warnings(false);
  OpenMpExecutor::watch_for_forks();
  SignalWatch::find_main_thread();
  module.attr("version") = KSUBSET_PYTHON_VERSION;
  module.attr("built_with_cuda") = KSUBSET_PYTHON_CUDA != 0;

  module.def("register_tensors", InArray::register_tensors);

  const auto feature = [&module](const char* name, auto... binders) {
    nb::module_ part = module.def_submodule(name);
    (binders(part), ...);
  };
  feature("esp", bind_esp);
  feature("loss", bind_loss, bind_parts, bind_targets);
  feature("sampling", bind_sampling, bind_tables, bind_gate, bind_estimate);
  feature("distillation", bind_distillation, bind_store);
  feature("linalg", bind_conv, bind_products);
  feature("codec", bind_quantize, bind_models);
}
