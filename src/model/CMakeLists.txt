add_library(ksubset_model STATIC
  body_search.cpp
  container.cpp
  damage.cpp
  encode.cpp
  model.cpp
  model_files.cpp
  options.cpp
  precision.cpp
  ratio.cpp
  record.cpp
  report.cpp
  rounding.cpp
  selection.cpp
  shard_index.cpp
  split_codes.cpp
  spread.cpp
  steps.cpp
  zstd_frame.cpp)
# aarch64 would fuse their multiply-adds, and write another file than x86-64 does.
set_source_files_properties(precision.cpp ratio.cpp rounding.cpp split_codes.cpp spread.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_target_properties(ksubset_model PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               CXX_VISIBILITY_PRESET hidden)
target_link_libraries(ksubset_model PUBLIC ksubset_io PRIVATE ksubset::external_zstd)
ksubset_program_options(ksubset_model)
