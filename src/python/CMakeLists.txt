find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# NOMINSIZE, or nanobind would compile the kernels with -Os.
nanobind_add_module(ksubset_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ksubset
  binding/arguments.cpp
  binding/esp.cpp
  binding/loss.cpp
  binding/module.cpp
  binding/openmp_executor.cpp
  binding/place.cpp
  binding/sampling.cpp
  binding/conv.cpp
  binding/products.cpp
  binding/quantize.cpp
  binding/weights.cpp)
ksubset_program_options(ksubset_python)
set_target_properties(ksubset_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(ksubset_python PRIVATE ksubset::ksubset ${CMAKE_DL_LIBS})
target_compile_definitions(ksubset_python PRIVATE KSUBSET_PYTHON_VERSION="${PROJECT_VERSION}"
                                                  KSUBSET_PYTHON_CUDA=$<BOOL:${KSUBSET_HAS_CUDA}>)
if(KSUBSET_HAS_CUDA)
  target_link_libraries(ksubset_python PRIVATE ksubset::cuda)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # torch loads a CUDA runtime of its own, whose symbols must not mix with those of the static one.
  target_link_options(ksubset_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS ksubset_python LIBRARY DESTINATION ksubset COMPONENT python EXCLUDE_FROM_ALL)
