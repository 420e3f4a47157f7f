# xxHash and zstd are loaded at run time, so nothing is looked for here.
include(sources.cmake)
add_library(ksubset_model STATIC ${model_sources})
target_link_libraries(ksubset_model PUBLIC ksubset_io PRIVATE ${CMAKE_DL_LIBS})
ksubset_program_options(ksubset_model)
