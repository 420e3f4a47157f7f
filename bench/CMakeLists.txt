find_package(benchmark REQUIRED)

function(ksubset_benchmark name source)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${ARGN} benchmark::benchmark_main)
  ksubset_program_options(${name})
endfunction()

ksubset_benchmark(ksubset_bench loss/loss_bench.cpp ksubset::ksubset)
if(KSUBSET_HAS_CUDA)
  ksubset_benchmark(ksubset_gpu_bench cuda/loss_bench.cpp ksubset::cuda)
endif()
