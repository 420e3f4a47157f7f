find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

# These gain nothing from optimisation, and take three times as long to compile with it.
set(test_bodies
  core/eigen_test.cpp core/executor_test.cpp core/half_test.cpp
  esp/esp_test.cpp esp/items_test.cpp
  loss/accuracy_test.cpp loss/loss_cases_test.cpp loss/loss_properties_test.cpp
  support/main.cpp support/references.cpp)
if(KSUBSET_HAS_CUDA)
  list(APPEND test_bodies cuda/gpu_test.cpp support/cuda_backend.cpp)
endif()
set_source_files_properties(${test_bodies} PROPERTIES COMPILE_OPTIONS -O0)

add_executable(ksubset_tests ${test_bodies} loss/resources_test.cpp support/calls.cpp
  support/cpu_backend.cpp support/device_code_backend.cpp support/oracle.cpp support/rows.cpp)
target_include_directories(ksubset_tests PRIVATE . ${PROJECT_SOURCE_DIR}/cuda)
target_compile_definitions(ksubset_tests PRIVATE KSUBSET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(ksubset_tests PRIVATE ksubset::ksubset GTest::gtest nlohmann_json::nlohmann_json)
ksubset_program_options(ksubset_tests)
if(KSUBSET_HAS_CUDA)
  target_compile_definitions(ksubset_tests PRIVATE KSUBSET_TEST_CUDA)
  target_link_libraries(ksubset_tests PRIVATE ksubset::cuda)
endif()

# One CTest entry for each path. A path that this machine lacks reports as skipped.
foreach(path general portable avx2 avx512 device_code cuda cuda_general)
  add_test(NAME path.${path} COMMAND ksubset_tests --gtest_brief=1 --gtest_filter=Path/*/${path})
  set_tests_properties(path.${path} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
add_test(NAME cuda COMMAND ksubset_tests --gtest_brief=1 --gtest_filter=Gpu.*)
set_tests_properties(cuda PROPERTIES SKIP_RETURN_CODE 77)
add_test(NAME library COMMAND ksubset_tests --gtest_brief=1 --gtest_filter=-Path/*:Gpu.*)

if(KSUBSET_INSTALL AND NOT KSUBSET_SANITIZE)
  get_target_property(eigen_include Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
  foreach(how bare subdirectory installed)
    add_test(NAME consumer.${how} COMMAND ${CMAKE_COMMAND} -DHOW=${how} -DCXX=${CMAKE_CXX_COMPILER}
      -DSOURCE=${PROJECT_SOURCE_DIR} -DBINARY=${PROJECT_BINARY_DIR} -DEIGEN=${eigen_include}
      -DWITH_CUDA=${KSUBSET_HAS_CUDA} -DWITH_CLI=${KSUBSET_BUILD_CLI}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer/run.cmake)
  endforeach()
endif()

if(KSUBSET_BUILD_CLI)
  add_subdirectory(io)
  add_subdirectory(cli)
  add_subdirectory(fuzz)
endif()
