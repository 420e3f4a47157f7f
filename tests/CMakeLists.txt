if(KSUBSET_GOOGLETEST_SOURCE)
  # A cross build has no GoogleTest installed for its processor.
  set(INSTALL_GTEST OFF)
  add_subdirectory(${KSUBSET_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)
  target_compile_options(gtest PRIVATE -O0)
  target_compile_options(gmock PRIVATE -O0)
else()
  find_package(GTest REQUIRED)
endif()
find_package(nlohmann_json REQUIRED)

add_library(ksubset_test_main OBJECT support/main.cpp)
target_link_libraries(ksubset_test_main PUBLIC GTest::gmock)
ksubset_program_options(ksubset_test_main)

# A GoogleTest program. TUNED files call the library's kernels, and are optimised. BODIES gain nothing
# from that, and take three times as long to compile with it. CUDA files are bodies that need a toolkit;
# they or WITH_CUDA link ksubset::cuda where it is built.
function(ksubset_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg WITH_CUDA "" "BODIES;TUNED;CUDA;LIBRARIES;DEFINITIONS")
  if((arg_CUDA OR arg_WITH_CUDA) AND KSUBSET_HAS_CUDA)
    list(APPEND arg_BODIES ${arg_CUDA})
    list(APPEND arg_LIBRARIES ksubset::cuda)
    list(APPEND arg_DEFINITIONS KSUBSET_TEST_CUDA)
  endif()
  add_library(${name}_bodies OBJECT ${arg_BODIES})
  target_compile_options(${name}_bodies PRIVATE -O0)
  add_executable(${name} ${arg_TUNED})
  foreach(target ${name} ${name}_bodies)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/cuda)
    target_compile_definitions(${target} PRIVATE KSUBSET_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                 ${arg_DEFINITIONS})
    target_link_libraries(${target} PRIVATE ksubset::ksubset GTest::gmock ${arg_LIBRARIES})
    ksubset_program_options(${target})
  endforeach()
  # Last, so that the linker keeps the optimised copy of an inline function.
  target_link_libraries(${name} PRIVATE ${name}_bodies ksubset_test_main)
endfunction()

# A CTest entry for the tests that match. If this machine can run none of them, it reports as skipped.
function(ksubset_test name program filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

ksubset_test_program(ksubset_tests
  BODIES core/eigen_test.cpp core/executor_test.cpp core/half_test.cpp core/overlap_test.cpp
         core/random_test.cpp esp/any_k_test.cpp esp/esp_test.cpp esp/teams_test.cpp core/team_sort_test.cpp
         loss/accuracy_test.cpp loss/loss_cases_test.cpp loss/loss_properties_test.cpp
         loss/parts_test.cpp loss/range_test.cpp loss/short_rows_test.cpp
         support/references.cpp
  TUNED distillation/distillation_test.cpp loss/resources_test.cpp loss/targets_test.cpp support/calls.cpp
        support/cpu_backend.cpp support/device_code_backend.cpp support/oracle.cpp support/rows.cpp
  CUDA cuda/gpu_test.cpp support/cuda_backend.cpp
  LIBRARIES nlohmann_json::nlohmann_json)
foreach(path general portable avx2 avx512 device_code device_parts cuda cuda_general)
  ksubset_test(path.${path} ksubset_tests Path/*/${path})
endforeach()
ksubset_test(cuda ksubset_tests Gpu.*)
ksubset_test(library ksubset_tests -Path/*:Gpu.*)

add_subdirectory(sampling)
add_subdirectory(linalg)
add_subdirectory(codec)
add_subdirectory(portability)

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
  add_subdirectory(model)
endif()
