option(KSUBSET_BUILD_FUZZERS "Build the libFuzzer program for the file readers (needs clang)" OFF)

find_package(ZLIB REQUIRED)

add_library(ksubset_fuzz_target OBJECT fuzz_readers.cpp)
target_include_directories(ksubset_fuzz_target PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(ksubset_fuzz_target PUBLIC ksubset_file_testing ZLIB::ZLIB)
ksubset_program_options(ksubset_fuzz_target)

add_executable(ksubset_mutation_test mutation_test.cpp)
target_link_libraries(ksubset_mutation_test PRIVATE ksubset_fuzz_target)
ksubset_program_options(ksubset_mutation_test)
add_test(NAME mutation COMMAND ksubset_mutation_test)

if(KSUBSET_BUILD_FUZZERS)
  target_compile_options(ksubset_io PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(ksubset_fuzz_target PRIVATE -fsanitize=fuzzer-no-link)
  target_link_options(ksubset_io INTERFACE -fsanitize=fuzzer-no-link)
  add_executable(ksubset_fuzz_readers)
  target_link_libraries(ksubset_fuzz_readers PRIVATE ksubset_fuzz_target)
  target_link_options(ksubset_fuzz_readers PRIVATE -fsanitize=fuzzer)
  ksubset_program_options(ksubset_fuzz_readers)
endif()
