option(KSUBSET_BUILD_FUZZERS "Build the libFuzzer programs for the file readers (needs clang)" OFF)

find_package(ZLIB REQUIRED)

add_library(ksubset_fuzz_target OBJECT fuzz_readers.cpp)
target_include_directories(ksubset_fuzz_target PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(ksubset_fuzz_target PUBLIC ksubset_file_testing ZLIB::ZLIB)
ksubset_program_options(ksubset_fuzz_target)

add_executable(ksubset_mutation_test mutation_test.cpp)
target_link_libraries(ksubset_mutation_test PRIVATE ksubset_fuzz_target)
ksubset_program_options(ksubset_mutation_test)
add_test(NAME mutation COMMAND ksubset_mutation_test)

add_library(ksubset_model_fuzz_target OBJECT fuzz_model.cpp)
target_include_directories(ksubset_model_fuzz_target PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ksubset_model_fuzz_target PUBLIC ksubset_model ksubset_file_testing)
ksubset_program_options(ksubset_model_fuzz_target)

function(ksubset_fuzzer name target)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${target})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  ksubset_program_options(${name})
endfunction()

if(KSUBSET_BUILD_FUZZERS)
  foreach(target ksubset_io ksubset_model ksubset_fuzz_target ksubset_model_fuzz_target)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  target_link_options(ksubset_io INTERFACE -fsanitize=fuzzer-no-link)
  ksubset_fuzzer(ksubset_fuzz_readers ksubset_fuzz_target)
  ksubset_fuzzer(ksubset_fuzz_model ksubset_model_fuzz_target)
endif()
