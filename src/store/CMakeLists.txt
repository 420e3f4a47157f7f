add_library(ksubset_store STATIC reader.cpp sequence_code.cpp shard.cpp writer.cpp)
set_target_properties(ksubset_store PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               CXX_VISIBILITY_PRESET hidden)
target_link_libraries(ksubset_store PUBLIC ksubset_io)
ksubset_program_options(ksubset_store)
