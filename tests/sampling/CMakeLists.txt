ksubset_test_program(ksubset_sampling_tests
  BODIES agreement_test.cpp cases_test.cpp distribution_test.cpp estimate_test.cpp
  TUNED calls.cpp device_code_calls.cpp gate_test.cpp tables_test.cpp
  CUDA cuda_calls.cpp)
ksubset_test(sampling ksubset_sampling_tests -*/avx512:*/device_*:*/cuda:Gpu*)
ksubset_test(sampling.avx512 ksubset_sampling_tests */avx512)
ksubset_test(sampling.device_code ksubset_sampling_tests */device_*)
ksubset_test(sampling.cuda ksubset_sampling_tests */cuda:Gpu*)
