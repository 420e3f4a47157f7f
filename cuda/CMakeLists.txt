# CMake 3.25.1, which Debian 12 has, does not know that nvcc takes this flag.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# In a wheel, the extension and the command share one copy of the kernels.
set(linkage STATIC)
if(KSUBSET_WHEEL)
  set(linkage SHARED)
endif()

function(ksubset_gpu_library name)
  add_library(ksubset_${name} ${linkage} ${ARGN})
  add_library(ksubset::${name} ALIAS ksubset_${name})
  set_target_properties(ksubset_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON
                        CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON UNITY_BUILD OFF DEFINE_SYMBOL "")
  target_compile_options(ksubset_${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
  ksubset_program_options(ksubset_${name})
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT KSUBSET_INSTALL)
    # It takes minutes to compile, so a parent project pays only if it links it.
    set_target_properties(ksubset_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

ksubset_gpu_library(cuda distillation.cu gate.cu loss.cu products.cu quantize.cu sampling.cu
                    targets.cu)
target_include_directories(ksubset_cuda PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(ksubset_cuda PUBLIC ksubset::ksubset CUDA::cudart_static)

if(KSUBSET_HAS_CUDNN)
  ksubset_gpu_library(cudnn conv.cu cudnn.cpp)
  target_link_libraries(ksubset_cudnn PUBLIC ksubset::cuda PRIVATE ksubset::external_cudnn)
endif()
