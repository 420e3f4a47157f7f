# The dense back ends that need another library: ksubset::dnnl here, and ksubset::cudnn in cuda/.
include(${CMAKE_CURRENT_LIST_DIR}/ksubsetBackends.cmake)

set(KSUBSET_HAS_DNNL OFF)
if(KSUBSET_DNNL AND TARGET ksubset::external_dnnl)
  set(KSUBSET_HAS_DNNL ON)
  add_library(ksubset_dnnl INTERFACE)
  add_library(ksubset::dnnl ALIAS ksubset_dnnl)
  set_target_properties(ksubset_dnnl PROPERTIES EXPORT_NAME dnnl)
  target_link_libraries(ksubset_dnnl INTERFACE ksubset::ksubset ksubset::external_dnnl)
endif()

set(KSUBSET_HAS_CUDNN OFF)
if(KSUBSET_CUDNN AND KSUBSET_HAS_CUDA AND TARGET ksubset::external_cudnn)
  set(KSUBSET_HAS_CUDNN ON)
endif()
message(STATUS "ksubset: oneDNN is ${KSUBSET_HAS_DNNL}, cuDNN is ${KSUBSET_HAS_CUDNN}")
