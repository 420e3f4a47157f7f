# For the command's library, and for the Python extension, which compiles them itself.
set(model_sources container.cpp encode.cpp libraries.cpp model.cpp options.cpp record.cpp report.cpp)
list(TRANSFORM model_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
