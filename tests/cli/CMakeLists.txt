find_package(nlohmann_json 3.9 REQUIRED)

add_executable(ksubset_cli_tests loss_command_test.cpp)
add_dependencies(ksubset_cli_tests ksubset_cli)
target_compile_definitions(ksubset_cli_tests PRIVATE KSUBSET_CLI="$<TARGET_FILE:ksubset_cli>")
target_link_libraries(ksubset_cli_tests PRIVATE ksubset_file_testing GTest::gtest_main
                                                nlohmann_json::nlohmann_json)
# Test bodies gain nothing from optimisation, and compile much faster without.
target_compile_options(ksubset_cli_tests PRIVATE -O0)
ksubset_program_options(ksubset_cli_tests)

add_test(NAME cli COMMAND ksubset_cli_tests --gtest_brief=1 --gtest_filter=-*.Cuda*)
add_test(NAME cli.cuda COMMAND ksubset_cli_tests --gtest_filter=*.Cuda*)
set_tests_properties(cli.cuda PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
