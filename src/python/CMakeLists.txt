execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# NOMINSIZE, or nanobind would compile the kernels with -Os.
nanobind_add_module(ksubset_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ksubset
  binding/codec/models.cpp
  binding/codec/quantize.cpp
  binding/core/arguments.cpp
  binding/core/array.cpp
  binding/core/openmp_executor.cpp
  binding/core/run.cpp
  binding/core/signal_watch.cpp
  binding/distillation/kernels.cpp
  binding/distillation/store.cpp
  binding/esp/esp.cpp
  binding/linalg/conv.cpp
  binding/linalg/products.cpp
  binding/loss/loss.cpp
  binding/loss/parts.cpp
  binding/loss/targets.cpp
  binding/module.cpp
  binding/sampling/estimate.cpp
  binding/sampling/gate.cpp
  binding/sampling/row_errors.cpp
  binding/sampling/sampling.cpp
  binding/sampling/tables.cpp)
ksubset_program_options(ksubset_python)
set_target_properties(ksubset_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(ksubset_python PRIVATE ksubset_model ksubset_store ${CMAKE_DL_LIBS})
target_compile_definitions(ksubset_python PRIVATE
  KSUBSET_PYTHON_VERSION="${PROJECT_VERSION}" KSUBSET_PYTHON_CUDA=$<BOOL:${KSUBSET_HAS_CUDA}>
  KSUBSET_PYTHON_EIGEN=$<TARGET_EXISTS:Eigen3::Eigen>)
if(KSUBSET_HAS_CUDA)
  target_link_libraries(ksubset_python PRIVATE ksubset::cuda)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # torch loads a CUDA runtime of its own, whose symbols must not mix with those of the static one.
  target_link_options(ksubset_python PRIVATE LINKER:--exclude-libs,ALL)
  # A RUNPATH would hide conda's libstdc++, and a torch that is imported later needs that one.
  target_link_options(ksubset_python PRIVATE LINKER:--disable-new-dtags)
  # Only the command calls libunistring.
  target_link_options(ksubset_python PRIVATE LINKER:--as-needed)
endif()

install(TARGETS ksubset_python LIBRARY DESTINATION ksubset COMPONENT python EXCLUDE_FROM_ALL)

# oneDNN is in a library of its own, so that the package imports without it. A wheel does not carry
# oneDNN, which is tens of megabytes and brings an OpenMP runtime.
if(KSUBSET_HAS_DNNL)
  add_library(ksubset_python_dnnl MODULE binding/linalg/dnnl_module.cpp)
  target_link_libraries(ksubset_python_dnnl PRIVATE ksubset::dnnl)
  ksubset_program_options(ksubset_python_dnnl)
  set_target_properties(ksubset_python_dnnl PROPERTIES OUTPUT_NAME ksubset_dnnl
                        CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(ksubset_python ksubset_python_dnnl)
  install(TARGETS ksubset_python_dnnl LIBRARY DESTINATION ksubset COMPONENT python EXCLUDE_FROM_ALL)
endif()
