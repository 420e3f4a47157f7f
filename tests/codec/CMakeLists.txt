ksubset_test_program(ksubset_quantize_tests
  BODIES quantize_test.cpp
  TUNED quantize_backend.cpp quantize_device_code.cpp
  CUDA quantize_cuda_test.cpp)
ksubset_test(quantize ksubset_quantize_tests -*/avx512:*/cuda*:Gpu*)
ksubset_test(quantize.avx512 ksubset_quantize_tests */avx512)
ksubset_test(quantize.cuda ksubset_quantize_tests */cuda*:Gpu*)
