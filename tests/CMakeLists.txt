find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_executable(ksubset_tests
  support/calls.cpp support/cpu_backend.cpp support/device_code_backend.cpp support/oracle.cpp
  support/references.cpp support/rows.cpp
  esp/esp_test.cpp
  loss/accuracy_test.cpp loss/loss_cases_test.cpp loss/loss_properties_test.cpp)
target_include_directories(ksubset_tests PRIVATE . ${PROJECT_SOURCE_DIR}/cuda)
target_compile_definitions(ksubset_tests PRIVATE KSUBSET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(ksubset_tests PRIVATE ksubset::ksubset GTest::gtest_main nlohmann_json::nlohmann_json)
ksubset_program_options(ksubset_tests)
# Test bodies gain nothing from optimisation, and take three times as long to compile with it.
set_source_files_properties(esp/esp_test.cpp loss/loss_cases_test.cpp loss/loss_properties_test.cpp
  loss/accuracy_test.cpp support/references.cpp support/cuda_backend.cpp cuda/gpu_test.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
if(KSUBSET_HAS_CUDA)
  target_sources(ksubset_tests PRIVATE support/cuda_backend.cpp cuda/gpu_test.cpp)
  target_compile_definitions(ksubset_tests PRIVATE KSUBSET_TEST_CUDA)
  target_link_libraries(ksubset_tests PRIVATE ksubset::cuda)
endif()

# One CTest entry for each path. A path that this machine lacks reports as skipped.
foreach(path general portable avx2 avx512 device_code cuda cuda_general)
  add_test(NAME path.${path} COMMAND ksubset_tests --gtest_brief=1 --gtest_filter=Path/*/${path})
  set_tests_properties(path.${path} PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
endforeach()
add_test(NAME library COMMAND ksubset_tests --gtest_brief=1 --gtest_filter=-Path/*:Gpu.*)

if(KSUBSET_BUILD_CLI)
  add_subdirectory(io)
  add_subdirectory(cli)
  add_subdirectory(fuzz)
endif()
