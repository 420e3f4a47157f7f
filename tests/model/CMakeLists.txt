ksubset_test_program(ksubset_weight_tests
  BODIES model_test.cpp ../codec/weight_coding_test.cpp
  LIBRARIES ksubset_model_fuzz_target
  DEFINITIONS KSUBSET_CLI="$<TARGET_FILE:ksubset_cli>")
add_dependencies(ksubset_weight_tests ksubset_cli)
ksubset_test(weights ksubset_weight_tests *)
