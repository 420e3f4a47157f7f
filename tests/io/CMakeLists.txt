# What the tests of the readers, the command and the fuzz target share.
add_library(ksubset_file_testing INTERFACE)
target_include_directories(ksubset_file_testing INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(ksubset_file_testing INTERFACE KSUBSET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(ksubset_file_testing INTERFACE ksubset_io)

add_executable(ksubset_io_tests io_test.cpp)
target_link_libraries(ksubset_io_tests PRIVATE ksubset_file_testing GTest::gtest_main)
# Test bodies gain nothing from optimisation, and compile much faster without.
target_compile_options(ksubset_io_tests PRIVATE -O0)
ksubset_program_options(ksubset_io_tests)
add_test(NAME io COMMAND ksubset_io_tests --gtest_brief=1)
