# Finds the optional libraries, for the build and again for users of an installation. It defines the
# imported targets ksubset::external_dnnl and, after CUDAToolkit, ksubset::external_cudnn.

# Debian's dnnl-config.cmake fails without OpenCL's headers, which the CPU engine does not need.
if(NOT TARGET ksubset::external_dnnl)
  find_path(KSUBSET_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp HINTS $ENV{DNNLROOT} PATH_SUFFIXES include)
  find_library(KSUBSET_DNNL_LIBRARY dnnl HINTS $ENV{DNNLROOT} PATH_SUFFIXES lib)
  if(KSUBSET_DNNL_INCLUDE_DIR AND KSUBSET_DNNL_LIBRARY)
    add_library(ksubset::external_dnnl INTERFACE IMPORTED)
    target_include_directories(ksubset::external_dnnl INTERFACE ${KSUBSET_DNNL_INCLUDE_DIR})
    target_link_libraries(ksubset::external_dnnl INTERFACE ${KSUBSET_DNNL_LIBRARY} ${CMAKE_DL_LIBS})
  endif()
endif()

if(TARGET CUDA::cublas AND NOT TARGET ksubset::external_cudnn)
  find_path(KSUBSET_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(KSUBSET_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(KSUBSET_CUDNN_INCLUDE_DIR AND KSUBSET_CUDNN_LIBRARY)
    add_library(ksubset::external_cudnn INTERFACE IMPORTED)
    target_include_directories(ksubset::external_cudnn INTERFACE ${KSUBSET_CUDNN_INCLUDE_DIR})
    target_link_libraries(ksubset::external_cudnn INTERFACE ${KSUBSET_CUDNN_LIBRARY} CUDA::cublas)
  endif()
endif()
