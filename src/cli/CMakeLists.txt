add_executable(ksubset_cli
  cpu_backend.cpp
  estimate_command.cpp
  id_choice.cpp
  labels.cpp
  loss_command.cpp
  loss_report.cpp
  main.cpp
  model_command.cpp
  pairing.cpp
  sample_command.cpp
  sample_draw.cpp
  sample_report.cpp
  sample_weights.cpp)
set_target_properties(ksubset_cli PROPERTIES OUTPUT_NAME ksubset
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(ksubset_cli PRIVATE KSUBSET_VERSION="${PROJECT_VERSION}")
target_link_libraries(ksubset_cli PRIVATE ksubset_model ksubset_store CLI11::CLI11)
if(KSUBSET_HAS_CUDA)
  target_sources(ksubset_cli PRIVATE cuda_backend.cpp)
  target_compile_definitions(ksubset_cli PRIVATE KSUBSET_CLI_HAS_CUDA)
  target_link_libraries(ksubset_cli PRIVATE ksubset::cuda)
endif()
ksubset_program_options(ksubset_cli)

if(KSUBSET_INSTALL)
  install(TARGETS ksubset_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
endif()
