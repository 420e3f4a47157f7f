# Weight coding, and compressed models. xxHash and zstd are loaded at run time, so nothing is looked
# for here.
set(model_sources container.cpp encode.cpp libraries.cpp model.cpp options.cpp record.cpp report.cpp)
list(TRANSFORM model_sources PREPEND ${PROJECT_SOURCE_DIR}/src/model/)

if(KSUBSET_BUILD_CLI)
  add_library(ksubset_model STATIC ${model_sources})
  target_link_libraries(ksubset_model PUBLIC ksubset_io PRIVATE ${CMAKE_DL_LIBS})
  ksubset_program_options(ksubset_model)
  target_sources(ksubset_cli PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/model_command.cpp)
  target_link_libraries(ksubset_cli PRIVATE ksubset_model)
endif()

if(KSUBSET_BUILD_PYTHON)
  # Not ksubset_io, which needs nlohmann-json: python_json.cpp stands in for io/json.cpp.
  set(file_sources io/dtype.cpp io/input.cpp io/output_file.cpp io/safetensors.cpp io/text.cpp
                   python/binding/python_json.cpp)
  list(TRANSFORM file_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
  target_sources(ksubset_python PRIVATE ${file_sources} ${model_sources})
  target_include_directories(ksubset_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(ksubset_python PRIVATE _FILE_OFFSET_BITS=64)
endif()

if(KSUBSET_BUILD_TESTS AND KSUBSET_BUILD_CLI)
  add_library(ksubset_model_fuzz_target OBJECT tests/fuzz/fuzz_model.cpp)
  target_include_directories(ksubset_model_fuzz_target PUBLIC tests)
  target_link_libraries(ksubset_model_fuzz_target PUBLIC ksubset_model ksubset_file_testing)
  ksubset_program_options(ksubset_model_fuzz_target)

  find_package(GTest REQUIRED)
  add_executable(ksubset_weight_tests tests/codec/weight_coding_test.cpp tests/model/model_test.cpp)
  # Test bodies gain nothing from optimisation, and compile much faster without.
  target_compile_options(ksubset_weight_tests PRIVATE -O0)
  add_dependencies(ksubset_weight_tests ksubset_cli)
  target_compile_definitions(ksubset_weight_tests PRIVATE KSUBSET_CLI="$<TARGET_FILE:ksubset_cli>")
  target_link_libraries(ksubset_weight_tests PRIVATE ksubset_model_fuzz_target GTest::gtest_main)
  ksubset_program_options(ksubset_weight_tests)
  add_test(NAME weights COMMAND ksubset_weight_tests --gtest_brief=1)

  if(KSUBSET_BUILD_FUZZERS)
    target_compile_options(ksubset_model PRIVATE -fsanitize=fuzzer-no-link)
    target_compile_options(ksubset_model_fuzz_target PRIVATE -fsanitize=fuzzer-no-link)
    add_executable(ksubset_fuzz_model)
    target_link_libraries(ksubset_fuzz_model PRIVATE ksubset_model_fuzz_target)
    target_link_options(ksubset_fuzz_model PRIVATE -fsanitize=fuzzer)
    ksubset_program_options(ksubset_fuzz_model)
  endif()
endif()

if(KSUBSET_BUILD_BENCHMARKS AND KSUBSET_BUILD_CLI)
  find_package(benchmark REQUIRED)
  ksubset_benchmark(ksubset_weight_bench bench/codec/weight_bench.cpp ksubset_model)
  target_include_directories(ksubset_weight_bench PRIVATE bench)
endif()
