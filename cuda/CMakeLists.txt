# CMake 3.25.1, which Debian 12 has, does not know that nvcc takes this flag.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

add_library(ksubset_cuda STATIC loss.cu)
add_library(ksubset::cuda ALIAS ksubset_cuda)
set_target_properties(ksubset_cuda PROPERTIES EXPORT_NAME cuda POSITION_INDEPENDENT_CODE ON
                                              CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON)
target_include_directories(ksubset_cuda PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(ksubset_cuda PUBLIC ksubset::ksubset CUDA::cudart_static)
target_compile_options(ksubset_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
ksubset_program_options(ksubset_cuda)
