if(KSUBSET_HAS_CUDA)
  target_sources(ksubset_cuda PRIVATE cuda/sampling.cu)
endif()
