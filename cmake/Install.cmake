include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ksubset)
install(TARGETS ksubset EXPORT ksubsetTargets)
install(DIRECTORY include/ cuda/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
        FILES_MATCHING PATTERN "*.hpp" PATTERN "*.cuh" PATTERN "*.inc")
install(EXPORT ksubsetTargets NAMESPACE ksubset:: DESTINATION ${package_dir})
if(KSUBSET_HAS_CUDA)
  install(TARGETS ksubset_cuda EXPORT ksubsetCudaTargets)
  install(EXPORT ksubsetCudaTargets NAMESPACE ksubset:: DESTINATION ${package_dir})
endif()
if(KSUBSET_HAS_DNNL)
  install(TARGETS ksubset_dnnl EXPORT ksubsetDnnlTargets)
  install(EXPORT ksubsetDnnlTargets NAMESPACE ksubset:: DESTINATION ${package_dir})
endif()
if(KSUBSET_HAS_CUDNN)
  install(TARGETS ksubset_cudnn EXPORT ksubsetCudnnTargets)
  install(EXPORT ksubsetCudnnTargets NAMESPACE ksubset:: DESTINATION ${package_dir})
endif()

configure_package_config_file(cmake/ksubsetConfig.cmake.in ksubsetConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(ksubsetConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ksubsetBackends.cmake ${PROJECT_BINARY_DIR}/ksubsetConfig.cmake
              ${PROJECT_BINARY_DIR}/ksubsetConfigVersion.cmake DESTINATION ${package_dir})
