add_library(ksubset_io STATIC
  array_reader.cpp
  checksum.cpp
  dtype.cpp
  fields.cpp
  input.cpp
  json.cpp
  npy.cpp
  one_column.cpp
  open.cpp
  output_file.cpp
  output_folder.cpp
  part_file.cpp
  records.cpp
  safetensors.cpp
  text.cpp
  unicode.cpp)
set_target_properties(ksubset_io PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(ksubset_io PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(ksubset_io PUBLIC _FILE_OFFSET_BITS=64)
target_link_libraries(ksubset_io PUBLIC ksubset::ksubset nlohmann_json::nlohmann_json
                                 PRIVATE Iconv::Iconv ksubset::external_unistring
                                         ksubset::external_xxhash)
ksubset_program_options(ksubset_io)
